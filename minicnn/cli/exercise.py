"""The course."""

from .options import Commands


def declare(commands: Commands) -> None:
    add = commands.add(exercise)
    add("name", nargs="?", metavar="NAME", help="the exercise whose script to print")
    add("--list", action="store_true", dest="listing", help="print all names, in teaching order")
    add("--solution", action="store_true", help="print the script solved")


def exercise(name: str | None = None, listing: bool = False, solution: bool = False) -> None:
    """print a script in which you write a backward pass or find a fault, and that checks it"""
    from ..course import LESSONS, script

    if listing == (name is not None) or (listing and solution):
        raise ValueError("give either --list or the NAME of an exercise")
    if name is not None:
        return print(script(name, solution), end="")
    for name, lesson in LESSONS.items():
        print(f"{name:16} {lesson.title}")
