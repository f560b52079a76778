"""List the recipes that come with the package, or print one to edit."""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the recipe to print")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.experiment.store import recipe_files

    if args.name:
        print(recipe_files.read_text(recipe_files.locate(args.name)), end="")
        return
    width = max(map(len, recipe_files.shipped()))
    for name, path in recipe_files.shipped().items():
        print(f"{name:<{width}}  {recipe_files.load(path).description}")
    print("\nTo run one: fairseq-caps run NAME. To edit one: fairseq-caps recipes NAME > my.toml")
