"""Fitted subtypes, which assign new patients and are saved as plain JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from treatwise.core.account import Account
from treatwise.core.errors import InputError
from treatwise.core.files import read_text
from treatwise.core.hindsight import SUBTYPE_PREFIX
from treatwise.core.tables import Source
from treatwise.core.writing import finish_writing
from treatwise.inference.autoencoder import Network, SparseAutoencoder
from treatwise.inference.smoothing import GaussianSmoother, Kernel
from treatwise.inference.stability import group_shares
from treatwise.inference.subtypes import CurveSubtypes
from treatwise.inference.trajectories import Trajectories
from treatwise.studies.subtypes_reading import Settings, read_scores
from treatwise.studies.subtypes_window import Window

MODEL_FILE, PATIENTS_FILE = "subtypes.json", "patients.csv"
FORMAT = 1


def subtype_labels(count: int) -> list[str]:
    """Labels that stay recognisable in any table, so that a study can refuse them as covariates."""
    return [f"{SUBTYPE_PREFIX}{number}" for number in range(1, count + 1)]


@dataclass(frozen=True, eq=False)
class SubtypeModel:
    """All that is needed to give a patient a subtype. It holds no patient's data."""

    settings: Settings
    window: Window
    smoother: GaussianSmoother
    subtypes: CurveSubtypes
    descriptions: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        return subtype_labels(len(self.descriptions))

    def assign(self, table: Source) -> pd.DataFrame:
        """Give each patient in `table` a subtype from their first score, without refitting."""
        return self.assign_with_account(table)[0]

    def assign_with_account(self, table: Source) -> tuple[pd.DataFrame, Account]:
        only = {"score": self.settings.score[:1], "group": ()}
        scores = self.window.applied(read_scores(table, self.settings.model_copy(update=only)))
        patients = self.assigned(scores.records(0))
        scores.account.note(
            f"Patients without {self.window.rule}", patients["subtype"].isna().sum()
        )
        return patients, scores.account

    def assigned(self, records: Trajectories) -> pd.DataFrame:
        """Each patient's subtype, and the share of their plausible curves in each subtype."""
        enough = np.flatnonzero(records.lengths >= self.window.min_visits)
        labels = np.full(len(records), -1)
        shares = np.full((len(records), len(self.labels)), np.nan)
        if len(enough):
            labels[enough] = self.subtypes.predict(self.smoother.transform(records[enough]))
            shares[enough] = group_shares(
                self.smoother, records[enough], self.subtypes.predict, len(self.labels)
            )
        return pd.DataFrame(
            {
                "patient": records.patients,
                "subtype": pd.Categorical.from_codes(labels, self.labels),
                "shape": np.array([*self.descriptions, "too few visits"])[labels],
                "confidence": shares[np.arange(len(labels)), labels],
                "visits": records.lengths,
                **{f"share_{number}": share for number, share in enumerate(shares.T, 1)},
            }
        )

    def to_json(self) -> str:
        saved = {
            "format": FORMAT,
            "settings": self.settings.model_dump(),
            "window": asdict(self.window),
            "descriptions": self.descriptions,
            "kernel": self.smoother.kernel_._asdict(),
            "knots": self.smoother.knots_,
            "heights": self.smoother.heights_,
            "compare": self.subtypes.compare_,
            "centre": self.subtypes.centre_,
            "scale": self.subtypes.scale_,
            "network": self.subtypes.autoencoder_.network_._asdict(),
            "centres": self.subtypes.centres_,
        }
        return json.dumps(saved, default=np.ndarray.tolist, indent=1)

    @classmethod
    def from_json(cls, text: str) -> Self:
        saved = json.loads(text)
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']}, not {FORMAT}")
        settings, window = Settings.checked(saved["settings"]), Window(**saved["window"])
        smoother = GaussianSmoother(window.grid, random_state=settings.seed)
        smoother.grid_, smoother.kernel_ = window.grid, Kernel(**saved["kernel"])
        smoother.knots_, smoother.heights_ = np.array([saved["knots"], saved["heights"]], float)

        network = Network(**{name: np.array(v, float) for name, v in saved["network"].items()})
        subtypes = CurveSubtypes(len(saved["descriptions"]), compare=saved["compare"])
        subtypes.autoencoder_ = SparseAutoencoder(len(network.encoder))
        subtypes.autoencoder_.network_ = network
        subtypes.compare_, subtypes.scale_ = saved["compare"], float(saved["scale"])
        subtypes.centre_ = np.array(saved["centre"], float)
        subtypes.centres_ = np.array(saved["centres"], float).reshape(
            len(saved["descriptions"]), -1
        )
        # Assigning the population's own curve shows at once whether the parts fit together.
        subtypes.predict(smoother.prior_mean(window.grid)[None])
        return cls(settings, window, smoother, subtypes, tuple(saved["descriptions"]))


def load_subtypes(folder: str | Path) -> SubtypeModel:
    """Read the subtypes that `treatwise subtypes`, or `Subtypes.save`, wrote to `folder`."""
    finish_writing(folder)
    path = Path(folder, MODEL_FILE)
    if not path.is_file():
        raise InputError(
            f"{folder} has no {MODEL_FILE}. Name a folder of results from `treatwise subtypes`."
        )
    text = read_text(path)
    try:
        return SubtypeModel.from_json(text)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Run `treatwise subtypes` again.") from None
