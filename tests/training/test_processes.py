import signal
from pathlib import Path

import torch


def test_two_processes_on_a_machine_with_an_apple_gpu(launch, tmp_path):
    launch(Path(__file__).with_name("two_processes.py"), tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert (first["main"], second["main"]) == (True, False)
    assert first["timeout"] >= 12 * 3600 and first["decoding threads"] == 2

    assert first["alone"]["0.weight.grad"].norm() > 0.01
    for results in (first, second):  # The batch norms, compiled into one graph, act as on the whole batch.
        torch.testing.assert_close(results["shared"], results["alone"], atol=1e-5, rtol=1e-3)

    assert first["readings"] == second["readings"]
    assert (first["readings"][0][1], first["readings"][-1][1]) == (0, signal.SIGTERM)
