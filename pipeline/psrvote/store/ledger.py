"""The ledger: which files a run has read, what each held, and which of that counts. Each question is one query.

    file      A path, with the size and the times that tell one version of it from another.
    entry     One thing in a file: the candidate itself, a member of an archive or a row of a table.
    piece     Some consecutive entries of one version of a file. Only archives and tables come in several.
    holder    What has pieces: the run's store, a block that waits to go into it, or another store.
    row       One reading of one candidate. Entries that gave the very same values share it.

A store's entries and rows are only ever added to. Each command writes its list of pieces anew, and so decides which
entries, and through them which rows, count. It asks three sets of questions:

    planning   Which files is the table to be of?       named_files, new_files, changed_files, unnamed_files
    scoring    Which parts of those does nothing hold?  best_pieces, chosen_pieces, gaps
    reducing   Which entries are one candidate?         namesakes, repeated_readings, copies

Each docstring names the tables that its query reads. `choosing`, `plan`, `appending` and `counting` load them.
"""

from psrvote.inputs.files import END, MISSING, NOT_A_FILE, UNREACHABLE
from psrvote.store.variables import LOST, UNREAD, VERSION_SCHEMA, State

VERSION = ", ".join(VERSION_SCHEMA.names)
COUNTS = f"state <= {State.GONE}"

# Planning


def remembered_files() -> str:
    """Each version that the run has ever read, from its `held` pieces.

    Where a path has had several, those with the greatest `recency` are its present content. The newest in a block
    comes before those of the last table, then come any that it left out, and last those that were replaced.
    """
    return f"""
        SELECT {VERSION}, min(state) AS state, max(score_count) AS score_count,
               max(CASE WHEN {COUNTS} AND in_block THEN 3 + abs(mtime_ns)
                        WHEN {COUNTS} THEN 2
                        WHEN state != {State.REPLACED} THEN 1
                        ELSE 0 END) AS recency
        FROM held
        WHERE score_count != {UNREAD}
        GROUP BY {VERSION}
    """


def found_files() -> str:
    """The files that were `listed` and are there, each with the scores that are `remembered` of that version."""
    return f"""
        SELECT {VERSION}, {State.PRESENT}::TINYINT AS state, true AS found,
               coalesce(score_count, {UNREAD}) AS score_count
        FROM listed LEFT JOIN remembered USING ({VERSION})
        WHERE size >= {NOT_A_FILE}
    """


def merged_files() -> str:
    """The files of the runs that are named, from their `merged` pieces, unless one was `found` at that path.

    A version that one run has seen replaced gives way to any other. That another run has forgotten a file does not
    make this one forget it.
    """
    return f"""
        WITH replaced AS (SELECT {VERSION} FROM merged WHERE state = {State.REPLACED}),
        successors AS (
            FROM (FROM merged SEMI JOIN replaced USING (path) WHERE {COUNTS}) ANTI JOIN replaced USING ({VERSION})
        ),
        wanted AS (
            FROM (FROM merged WHERE {COUNTS})
            ANTI JOIN (FROM replaced SEMI JOIN successors USING (path)) USING ({VERSION})
            UNION ALL
            FROM (FROM merged WHERE state = {State.FORGOTTEN}) ANTI JOIN remembered USING (path)
        )
        SELECT {VERSION}, min(state) AS state, max(score_count) AS score_count, bool_or(wanted.found) AS found
        FROM wanted ANTI JOIN found USING (path)
        GROUP BY {VERSION}
    """


def named_files() -> str:
    """Those that were `found`, and those `of_runs` that are named."""
    return "FROM found UNION ALL BY NAME FROM of_runs"


def new_files(among: str) -> str:
    """The files of the table `among` at whose paths nothing is `remembered`."""
    return f"""
        SELECT * FROM {among}
        ANTI JOIN (SELECT path FROM remembered WHERE state != {State.FORGOTTEN}) USING (path)
        WHERE size >= {NOT_A_FILE}
    """


def changed_files() -> str:
    """The files that were `found` in a version that has not been read, and are not `new`."""
    return f"FROM (FROM found WHERE score_count = {UNREAD}) ANTI JOIN new USING (path)"


def unnamed_files() -> str:
    """The `remembered` versions that are not `named` now. Each is gone, left out or replaced.

    One is replaced by what was found at its path, by a later version in a named run, or by a more recent one.
    `listed_size` is not null for one that a list names, though it cannot be reached.
    """
    return f"""
        WITH unnamed AS (FROM remembered ANTI JOIN named USING ({VERSION})),
        faults AS (SELECT path, size AS listed_size FROM listed WHERE size < {NOT_A_FILE}),
        rivals AS (
            SELECT path, bool_or(found) AS was_found, max(mtime_ns) AS latest_ns
            FROM named SEMI JOIN unnamed USING (path) GROUP BY path
        )
        SELECT {VERSION}, state, score_count, listed_size,
               if(latest_ns IS NULL, false, was_found OR latest_ns >= mtime_ns OR state = {State.REPLACED})
               OR recency < max(recency) OVER (PARTITION BY path) AS is_replaced
        FROM unnamed LEFT JOIN faults USING (path) LEFT JOIN rivals USING (path)
        ORDER BY path
    """


def planned_files() -> str:
    """The `named` files and the `unnamed`, in path order.

    With them are those that were `listed` in vain, so that reading them says why. One that is merely missing is no
    fault if the run remembers it.
    """
    return f"""
        WITH known AS (FROM named UNION ALL BY NAME FROM unnamed),
        faults AS (
            FROM (FROM listed WHERE size = {UNREACHABLE}) ANTI JOIN named USING ({VERSION})
            UNION ALL
            FROM (FROM listed WHERE size = {MISSING}) ANTI JOIN known USING (path)
        )
        FROM known
        UNION ALL BY NAME
        SELECT *, {State.PRESENT}::TINYINT AS state, {UNREAD} AS score_count, false AS found FROM faults
        ORDER BY {VERSION}
    """


# Scoring


def best_pieces(needed: int) -> str:
    """For each `planned` file, those of its `held` pieces that will do.

    They need the `needed` scores, and must not be outdated. Where the file is not going to be read again, lesser ones
    are better than none.
    """
    return f"""
        SELECT file, holder, start, stop, first, entries, held.score_count, outdated
        FROM held JOIN planned USING ({VERSION})
        WHERE held.score_count >= if(planned.state = {State.PRESENT}, {needed}, 1)
          AND NOT (outdated AND found)
          AND planned.state != {State.FORGOTTEN}
        QUALIFY rank() OVER (PARTITION BY file ORDER BY held.score_count < {needed}, outdated) = 1
    """


def chosen_pieces(needed: int) -> str:
    """The best pieces, trimmed so that they do not overlap. `reached` is where a file's earlier ones ended.

    They may overlap since a task may run twice. Among equals, the first holder's is taken.
    """
    return f"""
        WITH in_turn AS (
            SELECT *, max(stop) OVER earlier AS reached
            FROM ({best_pieces(needed)})
            WINDOW earlier AS (
                PARTITION BY file ORDER BY start, stop DESC, holder ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
        )
        SELECT file, holder, start + overlap AS start, stop, first + overlap AS first,
               greatest(entries - overlap, 0) AS entries, score_count, outdated, coalesce(reached, 0) AS reached
        FROM (SELECT *, greatest(reached - start, 0) AS overlap FROM in_turn)
        WHERE reached IS NULL OR stop > reached
    """


def counted_pieces() -> str:
    """Where the holders have the `chosen` pieces of the `planned` files that count."""
    return f"SELECT holder, first, entries FROM chosen SEMI JOIN (FROM planned WHERE {COUNTS}) USING (file)"


def gaps() -> str:
    """The parts of the `planned` files that no `chosen` piece has, in path order. They have yet to be scored.

    Outdated pieces are not added to, so a file that has only some of those is read whole.
    """
    return f"""
        WITH unfinished AS (
            SELECT file FROM planned ANTI JOIN (FROM chosen WHERE stop = {END}) USING (file) WHERE {COUNTS}
        ),
        holes AS (
            SELECT file, reached AS start, start AS stop FROM chosen WHERE start > reached
            UNION ALL
            SELECT file, coalesce(max(stop), 0), {END} FROM unfinished LEFT JOIN chosen USING (file) GROUP BY file
        )
        SELECT DISTINCT file, {VERSION}, state, if(is_outdated, 0, start) AS start, if(is_outdated, {END}, stop) AS stop
        FROM (SELECT *, file IN (SELECT file FROM chosen WHERE outdated) AS is_outdated FROM holes)
        JOIN planned USING (file)
        WHERE {COUNTS}
        ORDER BY file, start
    """


def next_pieces() -> str:
    """The store's next list of pieces: the `chosen` ones, and an empty one for a `planned` file that has none."""
    return f"""
        SELECT {VERSION}, state, coalesce(holder, -1) AS holder,
               coalesce(start, 0) AS start, coalesce(stop, 0) AS stop,
               coalesce(first, 0) AS first, coalesce(entries, 0) AS entries, coalesce(outdated, false) AS outdated,
               coalesce(chosen.score_count, if(planned.score_count = {UNREAD}, {UNREAD}, {LOST})) AS score_count
        FROM planned LEFT JOIN chosen USING (file)
        ORDER BY file, start
    """


# Reducing


def namesakes() -> str:
    """The entries whose `marks` of their ids are among the `repeated_marks`, and so may share an id with another."""
    return "SELECT entry FROM marks SEMI JOIN repeated_marks USING (id_mark) ORDER BY entry"


def repeated_readings(first_new: int) -> str:
    """Each new entry that gave the very values of an earlier one, with that `earlier` one. It needs no row of its own.

    Only `namesakes`, the entries that share an id with some other, can be such.
    """
    return f"""
        SELECT entry, min(entry) OVER (PARTITION BY id, reading_mark) AS earlier
        FROM namesakes
        QUALIFY entry >= {first_new} AND earlier < entry
    """


def files_of_stand_ins() -> str:
    """Each of the `stand_ins` whose candidate is also among the `folds` read from files, with the first such fold.

    A stand-in's id does not come from its file, so it is known by its path, its scores or its header.
    """
    pairs = " UNION ALL ".join(
        f"""
        SELECT stand_ins.entry, folds.entry AS fold, folds.id, folds.place
        FROM stand_ins JOIN folds USING ({column}) WHERE {column} IS DISTINCT FROM {nothing}
        """
        for column, nothing in {"path": "NULL", "scores_mark": 0, "fold_mark": 0, "named_fold_mark": 0}.items()
    )
    return f"""
        SELECT entry, fold, id FROM ({pairs}) QUALIFY row_number() OVER (PARTITION BY entry ORDER BY place) = 1
    """


def copies() -> str:
    """Each entry of the `inputs` that is the same candidate as another, with the `original` that counts in its place.

    They are `namesakes`, or stand-ins and their `files_of_stand_ins`. A file prevails over a stand-in, one that is
    there over one that is gone, and then the first in path order.
    """
    return """
        WITH suspects AS (
            SELECT entry, id, stand_in FROM namesakes ANTI JOIN files_of_stand_ins USING (entry)
            UNION SELECT entry, id, true FROM files_of_stand_ins
            UNION SELECT fold, id, false FROM files_of_stand_ins
        )
        SELECT entry, first_value(entry) OVER (PARTITION BY id ORDER BY stand_in, gone, place) AS original
        FROM suspects JOIN inputs USING (entry)
        QUALIFY original != entry
        ORDER BY entry
    """
