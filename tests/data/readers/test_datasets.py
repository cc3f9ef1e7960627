import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import contrastive
from contrastive import UserError
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images


def pixels(data):
    images = load_images(find_images(data), 32)
    return images.read(np.arange(len(images.names)))


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray])
def test_a_dataset_gives_the_folder_s_pixels(transform, labelled):
    assert torch.equal(pixels(ImageFolder(labelled / "test", transform)), pixels(labelled / "test"))


def test_class_names_are_found_through_a_subset_and_minus_one_is_no_label(labelled):
    assert [e.label for e in find_images(Subset(ImageFolder(labelled / "test"), [0, 22])).entries] == [
        "across",
        "plain",
    ]
    digits = TensorDataset(torch.rand(3, 1, 8, 8), torch.tensor([7, -1, 0]))
    assert [entry.label for entry in find_images(digits).entries] == ["7", None, "0"]


def test_an_image_folder_s_unlabelled_folder_is_no_class(tmp_path, write_classes):
    dataset = ImageFolder(write_classes(tmp_path, 1, classes=("a", "unlabelled")))
    assert [entry.label for entry in find_images(dataset).entries] == ["a", None]
    with pytest.raises(ValueError, match=r"its \.dataset"):
        contrastive.PretrainConfig(data=torch.utils.data.DataLoader(dataset))


def test_the_cache_follows_the_content():
    images = torch.zeros(3, 3, 32, 32)
    assert not pixels(TensorDataset(images)).any()
    images[2] = 1
    assert pixels(TensorDataset(images)).flatten(1).all(dim=1).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (transforms.RandomCrop(8), "random transforms"),
        (transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]), "Normalize"),
        (lambda _: torch.rand(100), "shape"),
    ],
)
def test_an_unfit_dataset_gets_its_cause(transform, cause, labelled):
    with pytest.raises(UserError, match=cause):
        find_images(ImageFolder(labelled / "test", transform))


def test_the_whole_job_on_datasets(labelled, tmp_path):
    data, report = {name: ImageFolder(labelled / name) for name in ("train", "test")}, {"perturbations": ["fog"]}
    result = contrastive.pretrain(contrastive.PretrainConfig(data=data, out=tmp_path, epochs=1, report=report))
    assert (result.probe.train_images, result.probe.test_images, result.probe.classes[0]) == (48, 23, "across")
    again = contrastive.robustness(contrastive.RobustnessConfig(model=tmp_path, data=data["test"], **report))
    assert again.clean_accuracy == result.robustness.clean_accuracy
    with pytest.raises(UserError, match="came from a Dataset"):
        contrastive.robustness(contrastive.RobustnessConfig(model=tmp_path))
