"""Run a recipe: prepare, train each system with each seed, translate, test and report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_caps.cli.arguments import at_least, several
from fairseq_caps.cli.signals import stopped_like_ctrl_c


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RECIPE [options] [-- FLAGS FOR fairseq-train]"
    parser.epilog = (
        "Run the same command again to go on after a stop, to add seeds or systems, or, with a "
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
    add("--keep-checkpoints", action="store_true", help="keep them after they are averaged")
    add(
        "--drop-checkpoints",
        action="store_true",
        help="keep none, not even the one from which a finished training can be made longer",
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.display.progress import say
    from fairseq_caps.experiment.launch.ranks import World
    from fairseq_caps.experiment.launch.schedule import make_schedule
    from fairseq_caps.experiment.store import plugins, recipe_files
    from fairseq_caps.experiment.store.run import Run
    from fairseq_caps.experiment.store.source import source_of

    file = recipe_files.locate(args.recipe)
    recipe, base = recipe_files.load(file), file.absolute().parent
    out = args.out or Path("runs", file.stem)
    begun = Run.begun_in(out)
    if begun and recipe_files.has_changed_since(begun, args.recipe):
        say(f"note: {args.recipe} has changed since {out} was begun, which keeps its own version")
        recipe, file = begun.recipe, out / "recipe.toml"
    others = [Run.open(path.absolute()) for path in args.reuse or ()]
    if begun:
        recipe = recipe.with_defaults_of(begun.recipe)
    elif others:  # whose data must come out again
        recipe = recipe.with_defaults(moses=others[0].recipe.names_moses, paired_seeds=True)
    originals = plugins.locate(recipe, base, out)
    world = World.from_environment()
    schedule = make_schedule(
        recipe,
        base,
        out,
        systems=[name for names in args.systems or () for name in names],
        seeds=[seed for seeds in args.seeds or () for seed in seeds],
        train_flags=args.after_dashes,
        plugins={name: plugins.checksum(path) for name, path in originals.items()},
        gpus=args.gpus,
        jobs=args.jobs,
        world=world,
        pretend=args.dry_run,
        begun=begun,
    )
    if world and not args.dry_run:
        world.connect()
    if world and world.rank > 0:
        return None if args.dry_run else world.follow()
    asked, slot = schedule.asked, schedule.slots[0]
    source = source_of(asked.config, base, asked.root, args.data_dir)

    from fairseq_caps.experiment import runner
    from fairseq_caps.experiment.launch import dry_run, preflight
    from fairseq_caps.experiment.launch.stages import Keep

    preflight.check(asked, slot, originals.values(), others)
    for note in schedule.notes:
        say(f"note: {note}")
    if args.dry_run:
        if others:
            say("note: these are all the commands, with those that --reuse would save")
        print("\n".join(dry_run.script(schedule, source, originals)))
        return
    preflight.check_cuda(slot)
    keep: Keep = "all" if args.keep_checkpoints else "none" if args.drop_checkpoints else "one"
    order = runner.Order(schedule, file, source, originals, others, keep)
    with stopped_like_ctrl_c():
        print((runner.measure if args.estimate else runner.execute)(order))
    if world:
        world.dismiss()
