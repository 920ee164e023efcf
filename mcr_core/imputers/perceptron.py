"""A trained `MLPPredictor` as arrays. To import torch would double the memory of a worker."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from mcr_core.registry.lookup import create, registered_name
from mcr_core.storage.state import stored

NAME = "core:mlp"


@stored("perceptron")
@dataclass(frozen=True)
class Perceptron:
    settings: dict[str, Any]
    one_hot: tuple[tuple[int, ...], ...]
    weights: dict[str, np.ndarray]  #: the predictor's `state_dict`

    @classmethod
    def of(cls, predictor: Any) -> "Perceptron | None":
        """None for any other network."""
        if registered_name(predictor) != NAME or predictor.batch_norm:
            return None
        weights = {name: own.numpy() for name, own in predictor.state_dict().items()}
        return cls(predictor.get_params(), predictor.layout_.one_hot, weights)

    def __call__(self, values: np.ndarray, given: np.ndarray) -> np.ndarray:
        scores = np.hstack([values, ~given])
        for depth, (weight, bias) in enumerate(self._layers):
            scores = (scores.clip(0) if depth else scores) @ weight.T + bias
        if self.settings["skip"]:
            scores += values @ self.weights["linear"] / np.sqrt(values.shape[1])
        for levels in self.one_hot:
            scores[:, levels] = softmax(scores[:, levels], axis=1)
        return scores

    def in_torch(self) -> Any:
        import torch

        from mcr_core.interfaces.batches import Layout

        predictor = create("predictor", NAME, **self.settings)
        layout = Layout(self._layers[-1][1].shape, self.one_hot)
        weights = {name: torch.tensor(own) for name, own in self.weights.items()}
        predictor.restore_state({"layout": layout, "weights": weights, "training": False})
        return predictor

    @property
    def _layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        arrays = [own for name, own in self.weights.items() if name.startswith("layers.")]
        return list(zip(arrays[::2], arrays[1::2], strict=True))
