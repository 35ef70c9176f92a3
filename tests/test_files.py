"""Shell quoting and atomic writes. Windows is imitated: these tests have not run on it."""

import subprocess
import sys

import pytest

from mixwell.files import shell_command


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_a_posix_shell_reads_a_suggested_command_back():
    arguments = ["my photos", "it's", '"a"', "$HOME", "*.png", "^(\\w+)_", "a;b", "", "größe"]
    command = shell_command(["printf", "%s\\n", *arguments])
    assert subprocess.check_output(["sh", "-c", command], encoding="utf-8").splitlines() == arguments


@pytest.mark.parametrize(
    ("argument", "in_cmd", "in_powershell"),
    [
        ("--class-level=2", "--class-level=2", None),
        ("my photos", '"my photos"', None),
        ("it's", '"it\'s"', None),
        ("none,mixup(alpha=1)", '"none,mixup(alpha=1)"', None),
        ("a&b|c^d", '"a&b|c^d"', None),
        ("@list", '"@list"', None),
        ("", '""', None),
        ("C:\\my photos\\", '"C:\\my photos\\\\"', None),
        ('pixmix(pictures="art")', '"pixmix(pictures=""art"")"', None),
        ("Bob's $data", '"Bob\'s $data"', "'Bob''s $data'"),
    ],
)
def test_windows_quoting(monkeypatch, argument, in_cmd, in_powershell):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setenv("PROMPT", "$P$G")
    assert shell_command(["mixwell", argument]) == f"mixwell {in_cmd}"
    monkeypatch.delenv("PROMPT")
    assert shell_command(["mixwell", argument]) == f"mixwell {in_powershell or in_cmd}"
