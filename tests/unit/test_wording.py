from gpuledger.wording import counted


def test_a_count_is_whole_however_large():
    texts = [counted(count, "hour") for count in (0, 1, 0.25, 1_234_567)]
    assert texts == ["0 hours", "1 hour", "0.25 hours", "1,234,567 hours"]
