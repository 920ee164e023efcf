from . import options as options
from .cli.array_job import ArrayJob as ArrayJob
from .cli.job import Job as Job, closing_warnings as closing_warnings
from .cli.page import ReportPage as ReportPage
from .components.adversarial import CriticDiscrepancy as CriticDiscrepancy
from .components.metric import LipschitzDiscrepancy as LipschitzDiscrepancy
from .data.dataset import Dataset as Dataset, MatrixInput as MatrixInput
from .data.energy import energy_score as energy_score
from .data.linear import LinearModel as LinearModel, leave_one_out as leave_one_out
from .data.links import has_blocks as has_blocks
from .data.sampling import priority_ranks as priority_ranks
from .data.splitters import folds as folds
from .data.streaming import StreamedRegression as StreamedRegression
from .errors import (
    MCRError as MCRError,
    MCRWarning as MCRWarning,
    counted as counted,
    listed as listed,
    optional as optional,
    require as require,
)
from .imputers.base import (
    ArrayImputer as ArrayImputer,
    fill_matrix as fill_matrix,
    fit_matrix as fit_matrix,
)
from .imputers.blockwise import BlockImputer as BlockImputer, BlockTask as BlockTask
from .imputers.network import MCRImputer as MCRImputer
from .imputers.penalised import (
    PenalisedNetwork as PenalisedNetwork,
    network_candidates as network_candidates,
)
from .interfaces.batches import Batch as Batch, BatchSource as BatchSource, Layout as Layout
from .interfaces.game import Game as Game
from .interfaces.imputer import Imputer as Imputer
from .interfaces.networks import (
    Critic as Critic,
    Discrepancy as Discrepancy,
    Predictor as Predictor,
)
from .interfaces.stopper import Stopper as Stopper, TrainingState as TrainingState
from .matrix.base import (
    ArraySampler as ArraySampler,
    ArrayTask as ArrayTask,
    ArrayView as ArrayView,
    BlendSettings as BlendSettings,
)
from .matrix.blend import BlendImputer as BlendImputer
from .matrix.remoteness import KnownRows as KnownRows
from .matrix.resemblance import Resemblance as Resemblance
from .matrix.task import MaskTask as MaskTask, MatrixTask as MatrixTask
from .matrix.view import MatrixView as MatrixView
from .pooling.rubin import pool as pool
from .registry.discovery import Record as Record, hookimpl as hookimpl
from .registry.lookup import create as create, with_critic as with_critic
from .runtime.cluster import cluster as cluster, map_parts as map_parts
from .runtime.parallel import run_jobs as run_jobs
from .runtime.progress import progress_bar as progress_bar
from .runtime.randomness import (
    draw_seed as draw_seed,
    generator as generator,
    torch_seed as torch_seed,
)
from .runtime.runner import Runner as Runner
from .runtime.sharing import shared_function as shared_function
from .runtime.threads import threads_for as threads_for
from .stacking.candidates import Candidate as Candidate
from .stacking.error_model import (
    ErrorModel as ErrorModel,
    TabulatedErrorModel as TabulatedErrorModel,
)
from .stacking.estimator import StackingImputer as StackingImputer
from .stacking.held_out import HeldOut as HeldOut
from .stacking.intervals import Intervals as Intervals
from .stacking.reference import ReferenceRange as ReferenceRange
from .stacking.report import Gain as Gain, Report as Report
from .stacking.residuals import GapDescription as GapDescription, Residuals as Residuals
from .stacking.scoring import score_rows as score_rows
from .stacking.shift import Shift as Shift
from .stacking.simplex import simplex_weights as simplex_weights
from .stacking.stack import Stack as Stack, ValidatedStack as ValidatedStack
from .stacking.task import Task as Task
from .stacking.view import Filled as Filled, Sampler as Sampler, View as View
from .storage.atomic import atomic_path as atomic_path, scratch_folder as scratch_folder
from .storage.claims import (
    OutputClaim as OutputClaim,
    check_new_folder as check_new_folder,
    check_outputs as check_outputs,
)
from .storage.locations import (
    files_in as files_in,
    is_url as is_url,
    local_copy as local_copy,
    location as location,
)
from .storage.records import record_file as record_file
from .storage.results import draw_paths as draw_paths
from .storage.saving import load as load
from .storage.state import Saved as Saved, stored as stored
from .training.checkpoints import Checkpoint as Checkpoint, checkpoints as checkpoints
from .training.sources import ArraySource as ArraySource
from .training.trainer import Trainer as Trainer
from .validation.design import Design as Design
from .validation.distance import as_points as as_points
from .validation.size import drivers as drivers, shift_size as shift_size
from .validation.target import Target as Target, lags as lags
from .validation.ways import clusters as clusters, neighbourhoods as neighbourhoods
