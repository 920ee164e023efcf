"""The core's own components, registered like any plugin's."""

from collections.abc import Iterator

from mcr_core.registry.discovery import Record, hookimpl

MCR_API_VERSION = 1
MCR_DEFAULT_CANDIDATES = {
    "table": ["regression", "constant", "kernel-ridge", "transport", "mixture"],
    "cells": ["regression", "constant", "kernel-ridge", "transport", "mixture"],
    "wide": ["low-rank", "left-censored", "dual-ridge", "neighbours", "constant"],
    "series": ["kernel-ridge", "mixture"],
}

COMPONENTS = {
    "predictor": [
        ("mlp", "components.mlp:MLPPredictor", "A perceptron given values and mask"),
        ("stochastic", "components.stochastic:StochasticPredictor", "Draws; by the energy score"),
    ],
    "critic": [("mlp", "components.mlp:MLPCritic", "A ReLU perceptron that scores a row")],
    "discrepancy": [
        ("wasserstein", "components.wasserstein:Wasserstein", "A critic with a gradient penalty"),
        ("sinkhorn", "components.sinkhorn:Sinkhorn", "Debiased entropic transport; no critic"),
        ("mmd", "components.mmd:MMD", "Maximum mean discrepancy with a Gaussian kernel"),
    ],
    "stopper": [
        ("duality-gap", "components.duality_gap:DualityGap", "The paper's stopping rule"),
        ("validation", "components.stoppers:Validation", "Keep the best weights on held-out rows"),
        ("budget", "components.stoppers:Budget", "A number of steps or seconds"),
        ("any", "components.stoppers:AnyOf", "Stop when one of several stoppers does"),
        ("all", "components.stoppers:AllOf", "Stop when several stoppers agree"),
    ],
    "imputer": [
        ("constant", "imputers.constant:ConstantImputer", "The mean, the median or a value"),
        ("regression", "imputers.regression:RegressionImputer", "Linear, for any pattern of gaps"),
        ("mixture", "imputers.mixture:MixtureImputer", "Local linear models; for scattered gaps"),
        ("kernel-ridge", "imputers.kernel_ridge:KernelRidgeImputer", "Self-tuning; for blocks"),
        ("transport", "imputers.transport:TransportImputer", "Learns from unpaired rows too"),
        ("low-rank", "imputers.low_rank:LowRankImputer", "Factor analysis; for wide tables"),
        ("left-censored", "imputers.low_rank:LeftCensoredImputer", "For gaps at low values"),
        ("dual-ridge", "imputers.dual_ridge:DualRidgeImputer", "Linear; for wide tables"),
        ("neighbours", "imputers.neighbours:NeighboursImputer", "The nearest rows, by factors"),
        ("mcr", "imputers.network:MCRImputer", "A network with the MCR penalty"),
        ("blend", "matrix.blend:BlendImputer", "Candidates weighted by held-out error"),
    ],
    "command": [
        ("plugins", "cli.plugins:plugins", "List installed, broken and available plugins."),
        ("check", "cli.check:check", "Try a plugin's components against their contracts."),
        ("new-plugin", "cli.new_plugin:new_plugin", "Start a plugin from a working template."),
    ],
}


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_core.{target}", summary)
