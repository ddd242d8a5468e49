"""`screen=true`: a balanced fraction of the combinations of two-valued keys."""

from agent.core.errors import UserError

MOST_KEYS = 15


def design(keys: int, block: int) -> list[list[int]]:
    """Rows of 0 and 1, in which any two columns show each pair of values equally often.

    Its size is the least power of two above `keys`. Each `block`, which is a game and a seed, gets
    another fraction. Every second one mirrors the one before, so that no effect of two keys
    together passes for a third key's.
    """
    if not 1 <= keys <= MOST_KEYS:
        raise UserError(
            f"screen=true takes from 1 to {MOST_KEYS} keys with two values each, beside env and "
            f"seed, and this sweep has {keys}. Write them as in n_step=3,10."
        )
    rows = 2 ** keys.bit_length()
    # No two columns with an odd count of bits give a third, so those come first.
    columns = sorted(range(1, rows), key=lambda bits: (bits.bit_count() % 2 == 0, bits))[:keys]
    turn, mirrored = divmod(block, 2)
    columns = columns[turn % keys :] + columns[: turn % keys]
    return [[((row & bits).bit_count() + mirrored) % 2 for bits in columns] for row in range(rows)]
