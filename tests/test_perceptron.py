import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from mcr_core import BlendImputer, Layout, MCRImputer, create, torch_seed
from mcr_core.imputers.perceptron import Perceptron


@pytest.mark.parametrize("one_hot", [(), ((1, 2), (0, 4, 5))])
@pytest.mark.parametrize("settings", [{}, {"hidden": (5, 4, 3), "dropout": 0, "skip": False}])
def test_the_arrays_guess_as_torch_does(settings, one_hot):
    with torch_seed(0):
        predictor = create("predictor", "mlp", **settings).setup(Layout((6,), one_hot)).eval()
        for weight in predictor.parameters():
            weight.data.add_(0.1 * torch.randn_like(weight))
        given = torch.rand(20, 6) < 0.6
        values = torch.randn(20, 6) * given
    arrays, expected = Perceptron.of(predictor), predictor(values, given).detach()
    np.testing.assert_allclose(arrays(values.double().numpy(), given.numpy()), expected, atol=1e-5)
    assert torch.equal(arrays.in_torch()(values, given), expected)


@pytest.mark.slow
def test_a_worker_fills_and_a_model_loads_without_torch(block, tmp_path):
    blend = BlendImputer(["constant"], MCRImputer(max_steps=40, weight=0), random_state=0)
    np.save(tmp_path / "filled", blend.fit_transform(block[1]))
    assert "network" in blend.imputers_
    np.save(tmp_path / "holed", block[1])
    blend.save(tmp_path / "saved")
    (tmp_path / "sent").write_bytes(pickle.dumps(blend))
    program = (
        "import pickle, sys, numpy as np, mcr_core\n"
        "for model in mcr_core.load('saved'), pickle.load(open('sent', 'rb')):\n"
        "    assert np.allclose(model.transform(np.load('holed.npy')), np.load('filled.npy'))\n"
        "    model.predict_interval(np.load('holed.npy'))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
