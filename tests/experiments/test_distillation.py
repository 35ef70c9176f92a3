"""`train` and `compare` with a teacher and unlabelled images."""

import shutil

import numpy as np
import pytest
import torch
from helpers import ALONE, TINY, record_training, same_tensors, small_net, tinted, to_pil, write_classes
from torch import nn

import mixwell as mw
from mixwell.config import Request
from mixwell.experiments.prepare_data import prepare_data
from mixwell.runs import RunDir
from mixwell.training.learner import Learner
from mixwell.training.teaching import CalibratedTeacher

STUDENT = TINY | {"model": small_net, "epochs": 1, "method": "none"}


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("pile"), count=6, seed=500)


def by_colour(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))


def digests(folder, split):
    return set(RunDir(folder).read_splits()[split].digests)


def test_a_student_learns_from_its_teacher_and_is_scored_on_nothing_that_it_has_seen(folder, run, pile, tmp_path):
    settings = STUDENT | {"model": by_colour, "epochs": 8, "optimizer": "adamw", "lr": 0.1, "teacher_weight": 1}
    results = mw.train(folder, teacher=run, unlabeled=pile, out=tmp_path, **settings)
    [result] = results["runs"]
    assert result["accuracy"] == result["protocol"]["teacher"]["accuracy"] == 1
    assert result["steps"] == 8 * ((results["data"]["counts"]["train"] + 18) // 8)
    assert digests(tmp_path, "test") == digests(run, "test")
    assert digests(tmp_path, "val") == digests(run, "val")

    student = mw.load(tmp_path, model=by_colour)
    assert student.network.state_dict().keys() == by_colour(3).state_dict().keys()
    assert digests(run, "train") | digests(run, "val") <= student.seen.digests
    assert len(student.seen.digests) == 42 - results["data"]["counts"]["test"] + 18
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "18 images in" in page
    assert "model.safetensors</th>" in page


@pytest.mark.parametrize("same_views", [False, True])
def test_each_image_gets_the_teachers_output_for_that_very_image(folder, run, pile, tmp_path, monkeypatch, same_views):
    """Under shuffling and Mixup. The teacher's probabilities are linear in the image, so their mixture is exact."""

    class Linear(nn.Module):
        def forward(self, images):
            return self.probabilities(images.mean((2, 3))).log()

        @staticmethod
        def probabilities(colours):
            return 1 / 3 + (colours - colours.mean(1, keepdim=True)) / 2

    teacher, steps, step = mw.load(run), [], Learner.step
    teacher.network, teacher.temperature, teacher.mean[:], teacher.std[:] = Linear(), 1.0, 0, 1
    monkeypatch.setattr(CalibratedTeacher, "calibrate", lambda self, logits: logits)
    teacher.priors = "equal"

    def recording(learner, *arguments):
        inputs = []
        with learner.network.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
            steps.append((step(learner, *arguments), inputs[0]))
        return steps[-1][0]

    monkeypatch.setattr(Learner, "step", recording)
    monkeypatch.setattr("mixwell.experiments.train._announce_duration", lambda *_: None)
    settings = {"method": "mixup", "max_shift": 0, "mean": 0, "std": 1, "precision": "fp32", "same_views": same_views}
    settings |= {"teacher_weight": 1, "teacher_temperature": 1, "balance": False}
    mw.train(folder, teacher=teacher, unlabeled=pile, out=tmp_path, **STUDENT | settings)
    assert len(steps) > 3
    for result, inputs in steps:
        expected = Linear.probabilities(inputs.mean((2, 3)))
        divergence = (expected * (expected.log() - result.logits.log_softmax(1))).sum(1).mean()
        assert result.loss.item() == pytest.approx(divergence.item(), abs=1e-5)


def test_the_teachers_classes_are_reordered_and_its_priors_become_the_students(run):
    teacher = mw.load(run)
    teacher.priors, teacher.temperature = "equal", 2.0
    calibrated = CalibratedTeacher(teacher, teacher.classes[::-1], np.array([1, 1, 2]))
    probabilities = calibrated.calibrate(2 * torch.tensor([[0.2, 0.3, 0.5]]).log()).softmax(1)
    assert probabilities[0].tolist() == pytest.approx([5 / 12, 3 / 12, 4 / 12])


def test_unlabelled_images_alone_train_the_default_teacher_and_a_run_resumes_exactly(
    folder, pile, tmp_path, monkeypatch
):
    class Stop(mw.Callback):
        def on_epoch(self, run, epoch):
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    trained = record_training(monkeypatch)
    settings = TINY | {"unlabeled": pile, "flip": False, "options": {"robust": {"prime": 0}}}
    with pytest.raises(KeyboardInterrupt):
        mw.train(folder, callbacks=[Stop()], **settings)
    mw.train(folder, **settings)
    assert trained == ["teacher, none, seed 0", "robust, seed 0", "robust, seed 0"]
    student = tmp_path / "runs/robust-student"
    assert mw.load(student / "teacher").seen.digests == digests(student, "train")

    assert not RunDir(student / "teacher").read_setup().settings.flip

    shutil.copytree(student / "teacher", tmp_path / "whole/teacher")
    mw.train(folder, out="whole", **settings)
    assert same_tensors(RunDir(student).read_weights(), RunDir(tmp_path / "whole").read_weights())

    more = shutil.copytree(pile, tmp_path / "more")
    assert mw.train(folder, **settings | {"unlabeled": more})["runs"][0]["steps"] > 0  # The folder may move.
    to_pil(tinted(0, 9999)).save(more / "new.png")
    with pytest.raises(ValueError, match="the unlabelled images are not those of that run"):
        mw.train(folder, **settings | {"unlabeled": more})
    assert len(trained) == 4


def test_methods_and_models_compete_as_students(folder, run, pile, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    settings = TINY | {"epochs": 1, "corruptions": ["contrast"], "samples": 2, "progress": True}
    models = {"tiny": small_net, "fast": "fast"}
    results = mw.compare(folder, teacher=run, unlabeled=pile, methods="none,cutmix", models=models, **settings)
    assert results["folder"].endswith("compare-tints-student")
    assert results["teaching"]["unlabeled_images"] == 18
    assert {result["steps"] for result in results["runs"]} == {(results["data"]["counts"]["train"] + 18) // 8}
    assert results["verdict"]["run"]
    assert "will take about" in capsys.readouterr().err
    tiny = results["models"][0]
    assert tiny["size_bytes"] == sum(tensor.nbytes for tensor in small_net().state_dict().values())
    assert "Accuracy against latency" in (tmp_path / results["folder"] / "report.html").read_text("utf-8")

    with pytest.raises(ValueError, match="did not have this teacher"):
        mw.train(folder, teacher=tmp_path / results["folder"] / "none@fast/seed-0", out=run, progress=False)


def test_a_teacher_that_was_trained_on_the_test_images_leaves_none_of_them_to_score(folder, run, tmp_path):
    """The user's test split holds all that the teacher was trained on."""
    data = write_classes(tmp_path / "data/train", mw.load(run).classes, count=6, seed=700).parent
    shutil.copytree(folder, data / "test")
    mw.train(data, teacher=run, out=tmp_path / "run", **STUDENT)
    assert digests(tmp_path / "run", "test") == digests(run, "test")


def test_a_cross_validated_teacher_gives_up_test_images_only_to_select_a_method(folder, tmp_path):
    teacher = tmp_path / "teacher"
    mw.train(folder, out=teacher, folds=2, test_fraction=0.45, **TINY | {"epochs": 1})
    mw.train(folder, teacher=teacher, out=tmp_path / "student", **STUDENT)
    assert RunDir(tmp_path / "student").read_splits().keys() == {"train", "test"}
    assert digests(tmp_path / "student", "test") == digests(teacher, "test")

    prepared = prepare_data(folder, Request(), [], None, ALONE, mw.load(teacher), comparing=True)
    assert {*prepared.dataset.splits["val"].digests, *prepared.dataset.splits["test"].digests} <= digests(
        teacher, "test"
    )

    config = tmp_path / "student/settings.json"
    assert "teaching" not in mw.train(folder, config=config, teacher="none", out=tmp_path / "alone", **STUDENT)


def test_wrong_input_is_refused_before_any_training(folder, run, pile, tmp_path, monkeypatch):
    trained = record_training(monkeypatch)
    other = write_classes(tmp_path / "other", count=4)
    (tmp_path / "empty").mkdir()
    for data, settings, message in [
        (other, {"teacher": run}, "same classes as the student, but it lacks 'a', 'b' and 'c'"),
        (folder, {"teacher": tmp_path}, "--teacher must name a finished run"),
        (folder, {"teacher": small_net()}, "teacher must be a run's folder"),
        (folder, {"unlabeled": tmp_path / "empty"}, "holds no images"),
        (folder, {"unlabeled": pile, "folds": 2}, "no fold could validate"),
        (folder, {"teacher": run, "folds": 2}, "Cannot cross-validate"),
        (folder, {"teacher": run, "cross_validate": True}, "the teacher has been trained on some"),
        (folder, {"unlabeled": pile, "views": 2}, "cannot be trained on cached views"),
        (folder, {"unlabeled": pile, "same_views": True, "method": "noisymix"}, "mixes inside the student"),
        (folder, {"same_views": True}, "no effect without a teacher"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mw.train(data, out=tmp_path / "run", **STUDENT | settings)
    assert trained == []
    assert not (tmp_path / "run").exists()
