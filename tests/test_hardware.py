import pytest
import torch

import contrastive
from contrastive import hardware
from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment
from contrastive.data.batches import Batches
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.methods.method import training_views

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.skipif(torch.cuda.is_available(), reason="about the CPU")
@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (["avx2", "sse4a"], "no"),
        (["avx512_bf16"], "no"),
        (["avx512_bf16", "sse4a"], "bf16"),
        (["avx512_bf16", "amx_bf16"], "bf16"),
    ],
    ids=["AMD Zen 3", "Intel without AMX", "AMD Zen 4", "Intel with AMX"],
)
def test_a_cpu_gets_bf16_only_where_that_is_faster(features, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    assert hardware.start(hardware.HardwareConfig()).mixed_precision == expected


@pytest.mark.parametrize(
    ("environment", "expected"), [({"ACCELERATE_MIXED_PRECISION": "no"}, 8), ({"LOCAL_WORLD_SIZE": "2"}, 4), ({}, 1)]
)
def test_a_launcher_s_one_thread_is_overruled_but_the_user_s_is_not(environment, expected, monkeypatch):
    monkeypatch.setattr(hardware.joblib, "cpu_count", lambda **_: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    for name, value in (environment | {"OMP_NUM_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    assert hardware.default_threads() == expected


@needs_cuda
def test_resident_batches_equal_streamed_ones(labelled):
    batches = Batches(load_images(find_images(labelled), 32), torch.arange(40).numpy(), 8, seed=0)
    resident, streamed = (feed(3, torch.device("cuda")) for feed in (batches._resident, batches._streamed))
    assert all(all(map(torch.equal, next(resident), next(streamed), strict=True)) for _ in range(8))


@needs_cuda
def test_views_and_model_never_wait_for_the_gpu():
    views, encoder = (
        training_views(resolve_augment(AugmentConfig(), 32)).cuda(),
        contrastive.load_encoder("resnet18", 32).cuda().train(),
    )
    images = torch.rand(16, 3, 32, 32, device="cuda")
    try:
        for mode in ("default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            anchor = views.anchor(images, 24)
            partner = views.partner(images, anchor, encoder.attention_map(anchor.images))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert partner.images.is_cuda and partner.erased.any()


@needs_cuda
@pytest.mark.parametrize(("precision", "compiled"), [("auto", True), ("fp16", False)])
def test_the_whole_job_on_a_gpu(precision, compiled, labelled, tmp_path):
    config = contrastive.PretrainConfig(
        data=labelled, out=tmp_path, epochs=8, batch_size=16, compile=compiled, hardware={"precision": precision}
    )
    assert contrastive.pretrain(config).robustness.clean_accuracy > 0.6


def test_fp32_convolutions_are_not_tf32():
    torch.backends.cudnn.allow_tf32 = True
    hardware.start(hardware.HardwareConfig(precision="fp32"))
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


@needs_cuda
def test_fp32_on_a_gpu_agrees_with_the_cpu():
    hardware.start(hardware.HardwareConfig(precision="fp32"))
    encoder, images = contrastive.load_encoder("small"), torch.rand(16, 3, 32, 32)
    torch.testing.assert_close(encoder(images), encoder.cuda()(images.cuda()).cpu(), atol=2e-5, rtol=1e-4)
