"""Run a recipe: prepare, train each system with each seed, translate, test and report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_caps.cli.arguments import at_least, several
from fairseq_caps.cli.signals import stopped_like_ctrl_c


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE [options] [-- FLAGS FOR fairseq-train]"
    parser.epilog = (
        "Run the same command again to resume after a stop, to add seeds or systems, or, with a "
        "larger --max-update or --max-epoch, to train longer."
    )
    add = parser.add_argument
    add("recipe", metavar="RECIPE", help="a name from `fairseq-caps recipes`, or a TOML file")
    add("--out", type=Path, metavar="DIR", help="the run folder (default: runs/RECIPE)")
    add(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="a folder with the corpus's files (default: $FAIRSEQ_CAPS_DATA, or a download)",
    )
    add("--systems", nargs="+", type=several(str), metavar="NAME", help="run only these systems")
    add(
        "--seeds",
        nargs="+",
        type=several(at_least(0)),
        metavar="SEED",
        help="the seeds themselves, not their number: 1,2,3",
    )
    add(
        "--gpus",
        type=at_least(0),
        metavar="N",
        help="GPUs over all machines; 0 for the CPU (default: all visible)",
    )
    add(
        "--jobs",
        type=at_least(1),
        metavar="N",
        help="trainings side by side (default: the recipe's on a CPU; on GPUs, as many as fit if "
        "the model is small, and else 1)",
    )
    add(
        "--reuse",
        action="append",
        type=Path,
        metavar="DIR",
        help="take from this run folder each finished training with the same data, flags and seed",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dry-run", action="store_true", help="print the commands, and run nothing")
    add(
        "--estimate",
        action="store_true",
        help="time a few updates, and print the hours, disk and memory that the recipe needs",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--keep-checkpoints",
        action="store_true",
        help="keep all of a finished training's checkpoints",
    )
    add(
        "--drop-checkpoints",
        action="store_true",
        help="keep none, not even the one from which a finished training can be made longer",
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.display.progress import say
    from fairseq_caps.experiment.request import check_request, make_request

    request = make_request(
        args.recipe,
        out=args.out,
        data_dir=args.data_dir,
        systems=[name for names in args.systems or () for name in names],
        seeds=[seed for seeds in args.seeds or () for seed in seeds],
        train_flags=args.after_dashes,
        reuse=args.reuse or (),
        keep="all" if args.keep_checkpoints else "none" if args.drop_checkpoints else "one",
        gpus=args.gpus,
        jobs=args.jobs,
        dry_run=args.dry_run,
    )
    world = request.world
    if world and not args.dry_run:
        world.connect()
    if world and world.rank > 0:
        return None if args.dry_run else world.follow()

    from fairseq_caps.experiment import dry_run, runner
    from fairseq_caps.experiment.launch.hardware import check_cuda

    check_request(request)
    if args.dry_run:
        if request.reuse:
            say("note: these are all the commands, with those that --reuse would save")
        return print("\n".join(dry_run.script(request)))
    check_cuda(request.slots[0])
    with stopped_like_ctrl_c():
        print(runner.estimate_cost(request) if args.estimate else runner.execute(request))
    if world:
        world.dismiss()
