"""The checkpoint example's options."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from docs.examples import expert_layer


@pytest.fixture
def shards(tmp_path):
    """A folder in which layer 11 is split over two files, beside a file of layer 1."""
    expert_layer.write_random_layer(tmp_path / "first.safetensors", 1, "F32")
    expert_layer.write_random_layer(tmp_path / "whole", 11, "BF16")
    tensors = expert_layer.read_tensors(tmp_path / "whole", 11)
    for shard, down in (("down", True), ("rest", False)):
        part = {name: array for name, array in tensors.items() if ("down" in name) == down}
        named = {f"model.layers.11.mlp.experts.{name}": array for name, array in part.items()}
        save_file(named, tmp_path / f"{shard}.safetensors")
    return tmp_path


def test_f16_scales(capsys):
    expert_layer.main(["--scales", "F16"])
    assert "with float16 scales" in capsys.readouterr().out


def test_a_layer_is_gathered_from_its_shards(shards, capsys):
    expert_layer.main(["--checkpoint", str(shards), "--layer", "11"])
    assert "layer 11: 4 experts of 256 x 128 with bfloat16 scales" in capsys.readouterr().out


def test_gate_lies_above_up(shards):
    (values, scales), _ = expert_layer.read_layer(shards, 1)
    tensors = expert_layer.read_tensors(shards, 1)
    assert values[2, :128].tobytes() == tensors["2.gate_proj.weight"].tobytes()
    assert np.array_equal(scales[2, 1:], tensors["2.up_proj.weight_scale_inv"])


@pytest.mark.parametrize(
    ("file", "layer", "message"),
    [
        ("first.safetensors", "5", "no tensors named layers.5"),
        ("rest.safetensors", "11", "lacks 0.down_proj.weight"),
        ("absent.safetensors", "0", "No such file"),
    ],
)
def test_a_bad_checkpoint_is_explained(shards, capsys, file, layer, message):
    with pytest.raises(SystemExit):
        expert_layer.main(["--checkpoint", str(shards / file), "--layer", layer])
    assert message in capsys.readouterr().err
