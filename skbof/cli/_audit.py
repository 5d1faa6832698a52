"""``skbof audit``."""

from argparse import Namespace

from skbof.audit import audit_images
from skbof.cli._console import Console, ExitCode, format_count
from skbof.cli._paths import check_input_directory, check_output_file
from skbof.datasets import discover_layout


def run_subcommand(arguments: Namespace, console: Console) -> ExitCode:
    """Audit a directory, print the summary, and write the requested reports."""
    check_input_directory(arguments.directory)
    entries = discover_layout(arguments.directory)
    if not entries:
        raise ValueError(f"{arguments.directory} contains no images.")
    paths, labels, splits = map(list, zip(*entries, strict=True))
    for option, output_path in ("--output", arguments.output), ("--csv", arguments.csv):
        if output_path:
            check_output_file(option, output_path, paths)
    if arguments.output and arguments.csv and arguments.output.resolve() == arguments.csv.resolve():
        raise ValueError(f"--output and --csv are both {arguments.csv}. Pass different files.")
    class_count = len(set(labels) - {None})
    split_names = sorted(set(splits) - {None})
    # Otherwise a wrong directory would make the check pass without testing anything.
    if "leakage" in arguments.fail_on and len(split_names) < 2:
        raise ValueError(
            f"--fail-on leakage needs two splits, such as train/ and test/, but "
            f"{arguments.directory} has {split_names or 'none'}."
        )

    layout = format_count(class_count, "class") if class_count else "no classes"
    if split_names:
        layout += f"; splits {', '.join(split_names)}"
    console.print_status(f"Auditing {format_count(len(paths), 'image')} ({layout}).")
    if not (arguments.output or arguments.csv):
        console.print_status("For a report of each issue, add --output report.html or --csv FILE.")
    report = audit_images(
        paths,
        labels if class_count else None,
        splits=splits if split_names else None,
        random_state=0,
        verbose=console.shows_progress,
    )
    for output_path, save in (arguments.csv, report.save_csv), (arguments.output, report.save_html):
        if output_path:
            save(output_path)
            console.print_status(f"Wrote {output_path}.")
    print(report.format_summary(), flush=True)

    counts = report.count_issues()
    matches = [
        f"{counts[kind]:,} {kind}" for kind in counts if kind in arguments.fail_on and counts[kind]
    ]
    if matches:
        console.print_error(f"--fail-on matched: {', '.join(matches)}.")
        return ExitCode.FINDINGS
    return ExitCode.SUCCESS
