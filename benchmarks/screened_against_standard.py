"""The screened suite beside the standard one, on the same images: what each leaves standing, and its attacks' time.

python benchmarks/screened_against_standard.py runs/quickstart --limit 1000
"""

import argparse
import tempfile

import robustc
from fresh import forgetting_earlier_attacks

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--limit", type=int, default=1000)
    arguments = parser.parse_args()
    print("| Suite | Clean | Robust | Seconds | After each attack |\n|---|---|---|---|---|")
    for suite in ("quick", "screened", "standard"):
        with tempfile.TemporaryDirectory() as out, forgetting_earlier_attacks():
            report = robustc.evaluate(arguments.run, suite=suite, limit=arguments.limit, teacher="skip", out=out)
        seconds = sum(attack["seconds"] for attack in report["attack_details"])
        print(f"| {suite} | {report['clean']} | {report['robust']} | {seconds:.0f} | {report['attacks']} |", flush=True)
