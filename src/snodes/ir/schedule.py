"""All that the compiler knows about a machine: the numbers that decide how loops run on it."""

from typing import NamedTuple


class Schedule(NamedTuple):
    """Each back end gives its own. These numbers change a program's speed, and never its meaning."""

    team: int
    """The usual size of a team."""
    lockstep: bool
    """Whether a team is the lanes of one thread, so that its size is fixed and its atomics are free."""
    scratch_bytes: int
    """The memory that a team has for tiles."""
    stack_bytes: int = 128 << 10
    """In lockstep, the most that the lanes' variables may take. A caller's thread may have a small stack."""
    estimates: bool = False
    """Whether an f32 reciprocal or root that is off in the last place is much cheaper than the right one."""
    converts_halves: bool = True
    """Whether the machine has instructions that convert between f16 and f32."""

    # Teams of threads.
    stencil_team: int = 64
    """For a loop that reads its neighbours, in blocks of up to `stencil_block_cells`."""
    stencil_block_cells: int = 512
    binned_search_team: int = 256
    """For a loop over bins that looks through other cells' particles."""
    search_team: int = 1024
    """For a loop that reads in an inner loop, with `search_iterations` or more of at most `search_ops`."""
    search_iterations: int = 1 << 18
    search_ops: int = 200
    patch_width: int = 8
    """Of the piece of an image that a team takes, where its threads run `while` loops."""
    histogram_bytes: int = 32 << 10
    """The most scratch memory that goes to a team's own copies of small fields."""

    # Groups.
    group_cost: int = 1 << 15
    """In lockstep, roughly how many operations make a group worth handing out."""
    largest_group: int = 4096
    blocks_ahead: int = 24
    """In lockstep, how far ahead of the loop blocks are prefetched."""
    enough_batches: int = 0
    """With fewer blocks of bins than this, several teams share each one, so that the machine has work."""
    scan_run: int = 8
    """How many counts a thread loads before it waits for any, as it scans a block of bins."""

    # Tiles.
    tiled_block_cells: range = range(16, 4097)
    """The sizes of block for which a loop over cells gets tiles."""
    fewest_tiled_offsets: int = 3
    """How many cells each iteration of such a loop must reach. Bins need only one: particles share it."""
    tile_reach: int = 4
    """How far from the others an access may be, and still share their tile."""
    cell_margin: int = 2
    """How many cells from the loop's own an index that comes from data is guessed to be."""
    guarded_registers: range = range(40, 65)
    """Beside a guarded tile, the least that a loop over cells gets, and the most worth asking for."""
    particle_margin: int = 1
    """How many cells a particle is guessed to have strayed from its block."""
    list_items: int = 2048
    """How many items of one list share their tiles."""
    round_sizes: tuple[int, ...] = (512, 256, 128)
    """How many particles a team of threads puts in chains before it adds them up, if it has the memory."""
    chain_words: int = 40
    """The most sums, in words of 32 bits, of a thread that adds up a chain."""
    summing_ops: int = 3000
    """A longer body needs every register itself, and leaves none for a cell's sums."""
    register_words: int = 128
    """The most sums, in words of 32 bits, that a thread keeps in registers."""
    loads_in_flight: int = 32
    """The most loads that a thread starts before it stores any, as it fills a tile."""
    scratch_banks: int = 32
    """Threads that read different banks of scratch memory do not wait for each other."""

    # The order of blocks.
    ordered_bytes: int = 32 << 20
    """A smaller pool stays in cache whatever its order."""
    visits_between_sorts: int = 16
