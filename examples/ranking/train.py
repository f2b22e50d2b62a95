"""Trains a logistic model on past impressions, and writes it in the form that rta-edge loads."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

# Each column, and the model's table that its values go in. A cell may have several, with `|` between them.
TABLES = {"audiences": "audiences", "os": "os", "regions": "regions", "hour": "hours"}
LABEL = "converted"


def values(column: str, cell: str) -> list[str]:
    """Returns a cell's values under the names that the server would give them."""
    if column == "hour":
        return [str(int(cell))]
    named = [value.strip() for value in (cell.lower() if column == "os" else cell).split("|") if value.strip()]
    return named if named or column == "audiences" else ["unknown"]


def read_impressions(path: Path) -> tuple[list[dict[str, int]], list[int]]:
    """Returns each row's features, named `TABLE:VALUE`, and its label."""
    features, labels = [], []
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        names = set(rows.fieldnames or [])
        if not {LABEL} < names <= {LABEL, *TABLES}:
            sys.exit(f"{path}: the first line must name the columns: {LABEL}, and one or more of {', '.join(TABLES)}")
        for row in rows:
            if row[LABEL].strip() not in ("0", "1"):
                sys.exit(f"{path}:{rows.line_num}: {LABEL} must be 0 or 1")
            labels.append(int(row[LABEL]))
            try:
                features.append(
                    {f"{TABLES[name]}:{it}": 1 for name in names - {LABEL} for it in values(name, row[name])}
                )
            except ValueError:
                sys.exit(f"{path}:{rows.line_num}: hour must be a whole number")
    if len(set(labels)) < 2:
        sys.exit(f"{path}: there must be rows that converted and rows that did not")
    return features, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("impressions", type=Path, help=f"a CSV with the columns {LABEL}, {', '.join(TABLES)}")
    parser.add_argument("model", type=Path, help="the file to write, such as tenants/shop/cvr.json")
    parser.add_argument("--rates", type=Path, help="also write the rate predicted for each row, one a line")
    arguments = parser.parse_args()

    features, labels = read_impressions(arguments.impressions)
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(features)
    fitted = LogisticRegression(max_iter=1000).fit(matrix, labels)

    model: dict[str, Any] = {"version": 1, "intercept": fitted.intercept_[0], "base_rate": sum(labels) / len(labels)}
    for feature, weight in zip(vectorizer.feature_names_, fitted.coef_[0], strict=True):
        table, value = feature.split(":", 1)
        model.setdefault(table, {})[value] = weight
    arguments.model.parent.mkdir(parents=True, exist_ok=True)
    arguments.model.write_text(json.dumps(model, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")
    if arguments.rates:
        arguments.rates.write_text("".join(f"{rate}\n" for rate in fitted.predict_proba(matrix)[:, 1]))


if __name__ == "__main__":
    main()
