from robustc.cli.flags import Json
from robustc.report.terminal import print_json, print_table


def doctor(as_json: Json = False) -> None:
    """What is installed and usable, and the install line for what is not."""
    from robustc_export.doctor import examine

    findings = examine()
    if as_json:
        print_json(findings)
        return
    rows = [
        [each["name"], "yes" if each["usable"] else "no", each["detail"], each["cure"] or ""]
        for each in findings["checks"]
    ]
    print_table(["Part", "Usable", "Found", "To get it, in robustc's folder"], rows, words=4)
    print(f"\nrobustc {findings['robustc']}, Python {findings['python']}. The cache is {findings['cache']}")
