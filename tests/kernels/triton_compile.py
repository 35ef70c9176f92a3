"""Compile every Triton kernel without a GPU, and print the resources that each variant uses, as JSON."""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mixwell.kernels.gpu import augmax, chains


def builds():
    for mix, floats, extended in itertools.product([True, False], repeat=3):
        pointers = {"images": "*u8", "out": "*fp32" if floats else "*u8", "scratch": "*u8", "instructions": "*i64"}
        pointers |= {"weights": "*i32", "sampling": "*i32", "scale": "*fp32"}
        constants = {"MIX": mix, "FLOATS": floats, "EXTENDED": extended}
        if not mix:
            constants["weights"] = None
        if not floats:
            constants["scale"] = None
        banks = {"arguments": "*i64", "shorts": "*i16", "mixing_images": "*u8"}
        pointers |= banks
        if not extended:
            constants |= dict.fromkeys(banks)
        yield chains.augment_kernel, pointers, constants
    for floats in False, True:
        pointers = {
            "images": "*u8",
            "results": "*u8",
            "out": "*fp32" if floats else "*u8",
            "weights": "*i32",
            "scale": "*fp32",
        }
        yield chains.mix_kernel, pointers, {"FLOATS": floats}
    for kernel in augmax.blend_kernel, augmax.gradient_kernel:
        yield kernel, {"stack": "*u8"} | dict.fromkeys(["weights", "grad_output", "scale", "out"], "*fp32"), {}


def usage(kernel, pointers, constants, capability):
    signature = {name: "constexpr" if name in constants else pointers.get(name, "i32") for name in kernel.arg_names}
    built = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32), chains.OPTIONS)
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(built.asm["cubin"])
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    used = {key: int(value) for key, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", report)}
    return {"kernel": kernel.__name__, "fused": "fma.rn" in built.asm["ptx"], **used}


if __name__ == "__main__":
    print(json.dumps([usage(*build, int(sys.argv[1])) for build in builds()]))
