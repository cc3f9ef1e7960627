import torch
from hypothesis import given
from hypothesis import strategies as st

from augment.crop import RandomCrop, carry_map, resample


@given(st.floats(0.05, 0.7), st.integers(0, 99))
def test_boxes_stay_inside_and_cover_the_asked_area(low, seed):
    torch.manual_seed(seed)
    _, boxes = RandomCrop((low, 0.75))(torch.rand(64, 3, 8, 8), 8)
    assert (boxes[:, :2].abs() + boxes[:, 2:].abs() <= 1 + 1e-6).all()
    area = boxes[:, 2].abs() * boxes[:, 3]
    assert low - 1e-6 <= area.min() and area.max() <= 0.75 + 1e-6
    assert 10 < (boxes[:, 2] < 0).sum() < 54


def test_a_whole_crop_is_the_image_or_its_mirror():
    images = torch.rand(4, 3, 16, 16)
    torch.testing.assert_close(RandomCrop((1, 1), 1, flip=0)(images, 16)[0], images)
    torch.testing.assert_close(RandomCrop((1, 1), 1, flip=1)(images, 16)[0], images.flip(3))


def test_shrinking_does_not_alias():
    stripes = (torch.arange(96) % 2).float().expand(2, 3, 96, 96)
    views, boxes = RandomCrop((1, 1), 1)(stripes, 32)
    assert resample(stripes, boxes, 32).std() > 0.45
    assert views.std() < 0.07


def test_enlarging_is_not_blurred():
    images = torch.rand(8, 3, 32, 32)
    views, boxes = RandomCrop((0.2, 0.3))(images, 24)
    torch.testing.assert_close(views, resample(images, boxes, 24))


def test_what_the_source_did_not_see_continues_its_edge():
    left, right = torch.tensor([[-0.7, 0, 0.3, 1]]), torch.tensor([[0.7, 0, 0.3, 1]])
    maps = torch.rand(1, 4, 4)
    torch.testing.assert_close(carry_map(maps, left, right, 4), maps[:, :, -1:].expand(1, 4, 4))
