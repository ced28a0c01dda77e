import queue

import pytest

from gpuledger.ledger.ahead import one_ahead


def test_the_next_is_read_while_the_caller_has_this_one_and_no_further():
    begun = queue.SimpleQueue()
    answers = one_ahead(lambda number: begun.put(number) or -number, asked := iter([1, 2, 3, 4]))
    assert (next(answers), begun.get(timeout=10), begun.get(timeout=10)) == (-1, 1, 2)
    assert (next(asked), list(answers)) == (3, [-2, -4])


def test_a_failed_reading_comes_after_the_answers_before_it():
    answers = one_ahead(lambda number: 6 // number, [2, 0, 3])
    assert next(answers) == 3
    with pytest.raises(ZeroDivisionError):
        next(answers)
