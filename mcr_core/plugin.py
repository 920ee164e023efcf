"""The core's own components, registered like any plugin's."""

from collections.abc import Iterator

from mcr_core.registry.discovery import Record, hookimpl

MCR_API_VERSION = 1
MATRIX_CANDIDATES = [
    "regression",
    "constant",
    "kernel-ridge",
    "transport",
    "mixture",
    "kriging",
    "shrunk-trend",
]
MCR_DEFAULT_CANDIDATES = {
    "table": MATRIX_CANDIDATES,
    "cells": MATRIX_CANDIDATES,
    "series": ["kernel-ridge", "mixture"],
}
MCR_STORED = {
    "mcr_core.data.gaussian": ["gaussian"],
    "mcr_core.data.linear": ["linear"],
    "mcr_core.data.links": ["link"],
    "mcr_core.data.scaling": ["scaler"],
    "mcr_core.imputers.correction": ["correction"],
    "mcr_core.imputers.coupling": ["residual-cost", "coupling"],
    "mcr_core.imputers.kernel_ridge": ["kernel", "kernel-ridge"],
    "mcr_core.imputers.kriging": ["kriging"],
    "mcr_core.imputers.local_moves": ["local-moves"],
    "mcr_core.imputers.mixture": ["mixture"],
    "mcr_core.imputers.perceptron": ["perceptron"],
    "mcr_core.imputers.transport": ["linked-model"],
    "mcr_core.interfaces.batches": ["layout"],
    "mcr_core.matrix.extremes": ["extremes"],
    "mcr_core.matrix.remoteness": ["known-rows", "remoteness", "remote-rows"],
    "mcr_core.matrix.rows": ["filled-rows", "held-out-rows"],
    "mcr_core.matrix.view": ["matrix-view"],
    "mcr_core.stacking.error_model": ["tabulated-error-model", "error-model"],
    "mcr_core.stacking.far_tests": ["far-tests"],
    "mcr_core.stacking.growth": ["error-growth"],
    "mcr_core.stacking.intervals": ["core-intervals"],
    "mcr_core.stacking.ratios": ["error-ratios"],
    "mcr_core.stacking.reference": ["core-reference-range"],
    "mcr_core.stacking.report": ["gain", "unpaired-rows", "without-rows", "report"],
    "mcr_core.stacking.residuals": ["gap-description", "residuals"],
    "mcr_core.stacking.shift": ["shift"],
    "mcr_core.stacking.stack": ["stack"],
    "mcr_core.stacking.tabulated": ["linear-spread", "tabulated-intervals"],
}
MCR_MIGRATIONS = {
    "file-header": "mcr_core.migrations:file_header",
    "core:mcr": "mcr_core.migrations:network",
    "core:mixture": "mcr_core.migrations:mixture",
    "coupling": "mcr_core.migrations:coupling",
    "core-intervals": "mcr_core.migrations:intervals",
    "filled-rows": "mcr_core.migrations:filled_rows",
    "evidence": "mcr_core.migrations:held_out_rows",
    "matrix-view": "mcr_core.migrations:matrix_view",
    "core:blend": "mcr_core.migrations:blend",
    "calibration": None,
    "row-free-calibration": None,
    "error-scale": None,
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
        ("kriging", "imputers.kriging:KrigingImputer", "A trend and a kernel; for a shift"),
        ("shrunk-trend", "imputers.kriging:ShrunkTrendImputer", "Cautious; for a shift"),
        ("transport", "imputers.transport:TransportImputer", "Learns from unpaired rows too"),
        ("mcr", "imputers.network:MCRImputer", "A network with the MCR penalty"),
        ("blend", "matrix.blend:BlendImputer", "Candidates weighted by held-out error"),
    ],
    "task": [("matrix", "matrix.task:MatrixTask", "Hides blocks and single values of a matrix")],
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
