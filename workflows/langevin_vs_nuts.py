"""Our Langevin samplers beside NUTS: on MacKay's ten points, and on the Wisconsin breast-cancer table."""

from pathlib import Path

from sklearn.datasets import load_breast_cancer

import bayes_neuron as bn

REPORTS = Path(__file__).resolve().parents[1] / "reports"


def main(reports: Path = REPORTS) -> bool:
    cancer = load_breast_cancer(as_frame=True)
    table = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
    comparisons = {
        "ten_points": bn.compare(seed=1),
        "breast_cancer": bn.compare(table, "diagnosis", event="malignant", seed=1),
    }
    for name, comparison in comparisons.items():
        print(f"{comparison}\n{comparison.verdict.headline} See {bn.write_report(comparison, reports / name)}\n")
    return all(comparison.verdict.ok for comparison in comparisons.values())


if __name__ == "__main__":
    raise SystemExit(0 if main() else 3)
