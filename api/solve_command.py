"""What ``treatwise solve`` does and prints."""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from treatwise.core.writing import check_writable
from treatwise.robust.pomdp_reader import read_pomdp
from treatwise.robust.pomdp_writer import policy_files, write_policy
from treatwise.robust.solving import Method, compile_kernels, solve


def run(
    path: Path,
    horizon: int | None,
    method: Method,
    options: dict[str, Any],
    out: Path | None,
    *,
    as_json: bool,
) -> str:
    model = read_pomdp(path)
    if out is not None:
        check_writable(*policy_files(out))
    compile_kernels(method, time_limit=options["time_limit"] is not None)
    with warnings.catch_warnings(record=True) as cautions:
        began = time.perf_counter()
        policy = solve(model, horizon, method=method, **options)
        seconds = time.perf_counter() - began
    for caution in cautions:
        print(f"treatwise: {caution.message}", file=sys.stderr)
    if out is not None:
        write_policy(policy, model, out)
    result = {
        "value": policy.value(),
        "upper": policy.upper,
        "vectors": len(policy.roots),
        "seconds": round(seconds, 6),
        "method": policy.name,
        "nodes": len(policy),
        "first_action": policy.treatments[policy.treatment[policy.first_node(model.start)[0]]],
    }
    if as_json:
        return json.dumps(result)
    return "\n".join(
        f"{name.replace('_', ' '):14}{value:{'.10g' if isinstance(value, float) else ''}}"
        for name, value in result.items()
    )
