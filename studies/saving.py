"""An analysis as a folder of files, and back again without refitting."""

import hashlib
import html
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from treatwise.core.account import Account
from treatwise.core.draws import Draws
from treatwise.core.errors import InputError
from treatwise.core.study import Study
from treatwise.core.writing import finish_writing, write_csv
from treatwise.robust.policy import Policy
from treatwise.studies.advisor import Advisor
from treatwise.studies.verdict import Verdict

if TYPE_CHECKING:
    from treatwise.studies.analysis import Analysis

FORMAT = 1
REPORT, SUMMARY, POSTERIOR = "report.html", "summary.json", "posterior.nc"
POLICY, ADAPTIVE_POLICY, PATIENTS = "policy.json", "adaptive-policy.json", "patients.csv"
HEALTH, COSTS = "bcea-eff.csv", "bcea-cost.csv"
FILES = (REPORT, SUMMARY, POSTERIOR, POLICY, ADAPTIVE_POLICY, PATIENTS, HEALTH, COSTS)

_DRAWS, _VALUES = "decision_draws", "strategy_values"
_CLOCK_READINGS = ("created_at", "sampling_time")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SavedAnalysis(Advisor):
    """The results in `folder`. It advises new patients exactly as the analysis did.

    values  the value of every strategy in each held-out draw: (draw, strategy)
    """

    folder: Path
    verdict: Verdict
    values: xr.DataArray
    _summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.to_frame().to_string(na_rep='')}"

    def _repr_html_(self) -> str:
        with _reading(self.folder / REPORT) as path:
            return framed(path.read_text("utf-8"))

    @property
    def idata(self) -> xr.DataTree:
        """The posterior for ArviZ, read from the folder."""
        with _reading(self.folder / POSTERIOR) as path:
            return xr.load_datatree(path, engine="h5netcdf").drop_nodes([_DRAWS, _VALUES])

    def summary(self) -> dict[str, Any]:
        return self._summary

    def to_frame(self) -> pd.DataFrame:
        """Every strategy's mean value and 90% interval."""
        table = pd.DataFrame.from_dict(self._summary["strategies"], "index").rename_axis("strategy")
        chances = {name: row["prob_best"] for name, row in self._summary["treatments"].items()}
        return table.assign(prob_best=pd.Series(chances))


def write_results(analysis: "Analysis", folder: Path) -> None:
    """Write all of `FILES` but the report. Use a folder from `writing_folder`."""
    policy = analysis.policy.to_json()
    (folder / POLICY).write_text(policy, "utf-8")
    if analysis.policy is not analysis.decision.policy:
        (folder / ADAPTIVE_POLICY).write_text(analysis.decision.policy.to_json(), "utf-8")
    write_csv(analysis.patients, folder / PATIENTS)
    if analysis.rewards.has_costs:
        for name, frame in zip((HEALTH, COSTS), analysis.economics.to_bcea(), strict=True):
            write_csv(frame, folder / name)

    tree = analysis.idata.copy()
    tree[_DRAWS], tree[_VALUES] = analysis.draws.to_dataset(), analysis.values.to_dataset()
    for group in tree.subtree:
        # The same seed should give the same bytes.
        group.attrs = {
            key: value for key, value in group.attrs.items() if key not in _CLOCK_READINGS
        }
    # Through memory, because HDF5 does not survive a full disk gracefully.
    (folder / POSTERIOR).write_bytes(tree.to_netcdf(engine="h5netcdf"))

    summary = {
        "format": FORMAT,
        **analysis.summary(),
        "study": json.loads(analysis.study.to_json()),
        "account": analysis.account.to_dict(),
    }
    summary["checksum"] = _checksum(summary, policy, analysis.draws)
    text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / SUMMARY).write_text(f"{text}\n", "utf-8")


def load(folder: str | Path) -> SavedAnalysis:
    """Open the results that `analyze` saved in `folder`."""
    folder = Path(folder)
    finish_writing(folder)
    if not (folder / SUMMARY).is_file():
        raise InputError(
            f"{folder} holds no {SUMMARY}. Name the folder that `treatwise analyze` wrote."
        )
    with _reading(folder / SUMMARY) as path:
        summary = json.loads(path.read_text("utf-8"))
        newer = summary["format"] > FORMAT
    if newer:
        raise InputError(
            f"{path} has format {summary['format']}, from a newer treatwise; this one reads "
            f"format {FORMAT}. Upgrade treatwise, or run the analysis again."
        )
    with _reading(folder / POLICY) as path:
        policy_text = path.read_text("utf-8")
        policy = Policy.from_json(policy_text)
    with _reading(folder / POSTERIOR) as path:
        draws = Draws.from_dataset(xr.load_dataset(path, engine="h5netcdf", group=_DRAWS))
        values = xr.load_dataarray(path, engine="h5netcdf", group=_VALUES)
    if summary.pop("checksum", None) != _checksum(summary, policy_text, draws):
        raise InputError(
            f"{SUMMARY}, {POLICY} and {POSTERIOR} in {folder} do not belong together: one is "
            "damaged, edited, or from another analysis. Restore them, or run the analysis again."
        )
    verdict = {part.name: summary["verdict"][part.name] for part in fields(Verdict)}
    support = pd.DataFrame(summary["data"]["support"], pd.Index(draws.bands, name="state"))
    return SavedAnalysis(
        study=Study.from_json(json.dumps(summary.pop("study"))),
        account=Account.from_dict(summary.pop("account")),
        draws=draws,
        policy=policy,
        support=support[list(draws.treatments)].rename_axis(columns="treatment"),
        folder=folder,
        verdict=Verdict(**{**verdict, "caveats": tuple(verdict["caveats"])}),
        values=values,
        _summary=summary,
    )


def framed(page: str) -> str:
    """A whole page for a notebook, in a frame that keeps its styles to itself."""
    return f'<iframe srcdoc="{html.escape(page)}" style="width:100%;height:44em;border:0"></iframe>'


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Restore it, or run the analysis again.") from None
    except PermissionError:
        raise
    except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Restore it, or run the analysis again.") from error


def _checksum(summary: dict[str, Any], policy: str, draws: Draws) -> str:
    """A digest of all that advice depends on. Damage to a number would otherwise go unseen."""
    digest = hashlib.sha256(json.dumps([summary, policy.strip()], sort_keys=True).encode())
    for _, array in sorted(draws.arrays.items()):
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()
