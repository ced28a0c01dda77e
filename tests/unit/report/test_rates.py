"""Files of rates, and which rate applies."""

import re
from datetime import datetime

import pytest

from gpuledger.durations import minute_notes
from gpuledger.errors import GpuledgerError
from gpuledger.report.rates_file import MAX_BYTES, parse_rates
from gpuledger.report.tariff import Prices, Tariff

pytestmark = pytest.mark.usefixtures("zone")


def read(text, encoding="utf-8"):
    return parse_rates("rates.csv", text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("model,node,from,price,currency\nH100,spot-*,2026-11-02,4.10,EUR\n*,,,1,eur\n", "utf-8-sig"),
        (
            "sep=;\r\nPreise, München\r\n;;\r\nGPU;Hosts;Valid from;Rate\r\nH100;SPOT-*;2.11.2026;4,10 €\r\n;;;1 €",
            "cp1252",
        ),
        ("Price (EUR/h)\tGPU type\tStartDate\tNode pattern\n4.1\tH100\t2-Nov-26\tspot-*\n\n1\tAll others\n", "utf-16"),
        (
            ',Card,node_glob,Effective,EUR per hour,Notes\r,H100 ,spot-*,"Nov 2, 2026","4,10",x\r,,,,1\rTotal,,,,5',
            "utf-8",
        ),
        ("# ours\nmodel|node|since|cost\nH100|spot-*|2026/11/02 12:00 AM|EUR\xa04.10/hr\nany|all|-|€1", "utf-8"),
    ],
)
def test_a_file_is_read_however_it_was_saved(text, encoding):
    rates, currency, notes = read(text, encoding)
    assert list(map(str, rates)) == ["H100 on spot-* from 2026-11-02 = 4.1", "any model = 1"]
    assert (currency, notes) == ("EUR", [])


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        ("H100;1,250\nT4;0,35", "H100 = 1.25"),
        ("H100;1.250,5", "H100 = 1250.5"),
        ("H100;1'250.50", "H100 = 1250.5"),
        ("H100;4,1E-1", "H100 = 0.41"),
        ("H100;4;01/02/2026\nT4;1;13/02/2026", "H100 from 2026-02-01 = 4"),
        ("H100;4;01/02/26\nT4;1;2/13/26", "H100 from 2026-01-02 = 4"),
        ("H100;4;November 2026;2026-12", "H100 from 2026-11-01 until 2027-01-01 = 4"),
        ("H100;4;2026-11-01T02:00:00+02:00;2026-11-30 00:00", "H100 from 2026-11-01 until 2026-12-01 = 4"),
    ],
)
def test_a_cell_is_settled_by_itself_or_by_its_column(rows, first):
    assert str(read(f"model;price;from;until\n{rows}").rates[0]) == first


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model;price\nH100;1,250", "line 2: 1,250 can be read in two ways; write 1,2500 or 1250"),
        ("model;price\nH100;1.250\nT4;0,35", "line 2: 1.250 can be read in two ways"),
        ('model,price\nH100,"1,250"', "line 2: 1,250 can be read in two ways"),
        ("model,price\nH100,4,10", "line 2: a comma parts the price"),
        ("model,price,notes\nH100,4,10,new", "line 2: a comma parts the price"),
        (
            "model,price,from\nH100,4,01/02/2026",
            "line 2: 01/02/2026 can be read in two ways; write 2026-01-02 or 2026-02-01",
        ),
        ("model,price,from\nA,4,01/02/2026\nB,4,13/1/2026\nC,4,1/13/2026", "line 2: 01/02/2026 can be read in two"),
        ("model,price,from\nH100,4,26/11/01", "line 2: '26/11/01' is not a date"),
        ("model,price,from\nH100,4,Nov-26", "line 2: 'NOV-26' is not a date"),
        ("model,price,from\nH100,4,46327", "line 2: '46327' looks like a spreadsheet's count of days"),
        ("model,price,from,to\nH100,4,2026-02-01,2026-01-01", "line 2: it ends (2026-01-01) before it starts"),
        ("model,price\nH100,-4", "line 2: '-4' is not a price"),
        ("model,price\nH100,(4)", "line 2: '(4)' is not a price"),
        ("model,price\nH100,4k", "line 2: '4k' is not a price"),
        ("model,price\nH100,4/month", "line 2: '4/month' is not a price"),
        ("model,price\n#REF!,4", "line 2: '#REF!' is not a model"),
        ("model,price\n\nH100,", "line 3: the price is missing"),
        ("model,price\nH100,$4\nT4,€1", "line 3: the currencies $ and EUR are mixed"),
        ("model,price (USD),currency\nH100,$4,CAD", "line 2: the currencies CAD and USD are mixed"),
        ("model,price\nH100,4\nT4,1\nh100,5", "line 4: h100 = 5 conflicts with line 2, H100 = 4"),
        ('model,price,notes\nH100,4,"new\nT4,1,\n', "line 2: a quotation mark is not closed"),
        ("model,price per month\nH100,2900", "line 1: 'price per month' is in another unit"),
        ("model,price,rate\nH100,4,5", "line 1: 'price' and 'rate' could both be the price"),
        ("model,price\n", "no rates under its titles"),
        ("H100,4\nT4,1", "no row names its columns"),
        ("PK\x03\x04", "is not a CSV file"),
        pytest.param("model,price\n" + "\n" * MAX_BYTES, "larger than 1 MiB", id="large"),
    ],
)
def test_what_could_be_misread_is_an_error_that_names_the_line(text, said):
    with pytest.raises(GpuledgerError, match=f"^rates.csv.*{re.escape(said)}"):
        read(text)


def test_a_column_that_is_not_used_is_named():
    assert read("model,price,region\nH100,1.250,eu").notes == ["These columns of rates.csv are not used: region."]


@pytest.mark.parametrize(
    ("model", "node", "day", "price"),
    [
        ("NVIDIA A100-PCIE-40GB", "n", "2026-01-31", 1),
        ("NVIDIA A100-PCIE-40GB", "n", "2026-02-01", 2),
        ("NVIDIA A100-SXM4-80GB", "n", "2026-02-01", 3),
        ("NVIDIA A100-SXM4-80GB", "Spot-1", "2026-02-01", 4),
        ("NVIDIA A100-SXM4-80GB", "spot-7", "2026-02-28", 5),
        ("NVIDIA A100-SXM4-80GB", "spot-7", "2026-03-01", 4),
        ("NVIDIA H100", "spot-1", "2026-02-01", 8),
        ("NVIDIA A10", "n", "2026-02-01", 9),
    ],
)
def test_the_most_exact_rate_applies(model, node, day, price):
    rates = read(
        "model,node,from,until,price\nA100,,,,1\nA100,,2026-02-01,,2\nA100 SXM4,,,,3\n"
        ",spot-*,,,4\n,spot-7,,2026-02-28,5"
    ).rates
    tariff = Tariff(Prices(9, {"H100": 8}), rates)
    assert tariff.price_of(model, node, datetime.fromisoformat(day).timestamp()) == price


def test_two_rates_that_fit_equally_well_are_an_error():
    with pytest.raises(GpuledgerError, match=r"lines 2 .* and 3 .* equally well"):
        Tariff(rates=read("node,price\na-*,1\n*-b,2").rates).price_of("T4", "a-b", 0)


def test_only_a_capital_m_alone_is_remarked_on():
    assert minute_notes("3M ago", "3m", "1h30M", "3MO", None) == [
        "3M ago was read as 3 minutes. For months, write 3mo."
    ]
