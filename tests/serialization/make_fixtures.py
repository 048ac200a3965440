"""Write a saved fit of each main kind, with its new rows and their predictions, into a new directory.

Run it once for each new version of the format: python -m tests.serialization.make_fixtures DIRECTORY
The fixtures of released versions are never regenerated, since they represent the files that users have.
"""

import json
import sys
from pathlib import Path

import pohlang
from tests.inference.examples import (
    MODELS,
    QUERY,
    QUERY_LISTINGS,
    TRAINING_LISTINGS,
    drop_columns,
    select_listings,
    select_rows,
    solve_model,
)

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir()
    partly_labelled = QUERY | {name: [*QUERY[name][:2], None, None, None] for name in ("pay", "role", "skills")}
    for name, text in MODELS.items():
        solve_model(text).save(output_directory / f"{name}.pohfit")
        frame, data = partly_labelled, select_listings(text, QUERY_LISTINGS)
        if name == "pairs":
            frame, data = select_rows(drop_columns(TRAINING_LISTINGS["rated"], "stars"), range(0, 50, 10)), {}
        fit = pohlang.load_fit(output_directory / f"{name}.pohfit")
        expected = fit.predict(frame, data, labels="use").table.to_pydict()
        (output_directory / f"{name}.json").write_text(
            json.dumps({"frame": frame, "data": data, "expected": expected}) + "\n"
        )
