"""Every statistical check of the samplers, as a report."""

from pathlib import Path

import bayes_neuron as bn

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "reports" / "validation"

if __name__ == "__main__":
    validation = bn.validate(seed=1)
    print(f"{validation}\nSee {bn.write_report(validation, OUTPUT_DIRECTORY)}")
    raise SystemExit(0 if validation.verdict.ok else 3)
