"""Replies as models write them. Each is right, wrong, or can be read both ways."""

import re
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.checks.numbers import read_number, states_number
from playground.checks.verdicts import contains_answer, is_answer

EQUALS = {
    True: {
        "yes": [
            "Yes.", "YES!", "**Yes**", "**Yes.**", "*yes*", "_Yes_", '"Yes."', "“Yes”.", "`yes`",
            "```\nyes\n```", "```text\nyes\n```", "Answer: Yes", "**Answer:** yes", "# Yes",
            "- Yes",
            "**Final Answer**: Yes.", "The answer is yes.", "The answer is: **Yes**", "\uff39es",
            r"\boxed{\text{Yes}}", "<answer>yes</answer>", "\u200byes\u00a0", "Yes 👍", "Yes,",
            "Yes, it is.", "Yes, there is no doubt about it.", "Yes. The sea has salt in it.",
            "The sea has salt.\n\nAnswer: yes", "It has salt, so the answer is yes.",
        ],
        "Yes.": ["yes", "Yes!", "Yes...", "Answer - yes"],
        "sí": ["¡Sí!", "Sí !"],
        "B": ["(B)", "B)", "b.", "Option B", "B) Paris", "B. Paris", "**B**: Paris",
              r"$\boxed{B}$"],
        "Paris": ["B) Paris", "Paris, because it is the capital.", "Paris\n\nIt is on the Seine."],
        "billing": ["Category: billing", "[billing]"],
        "C++": ["C++.", "**C++**"],
        "-8": ["\u22128", "-8.", "$-8$", "\u20138"],
        "1000": ["1,000", "$1,000", "1000 apples", "#### 1000"],
        "it's": ["It\u2019s"],
        "café": ["cafe\u0301"],
        "U.S.": ["U.S.", "**U.S.**"],
        "北京": ["北京。", "「北京」", "答案是北京。"],
        "__init__": ["`__init__`"],
        "100°C": ["100 °C"],
        "5 kg": ["5kg", "5 KG"],
        "x+1": ["x + 1"],
        "1/2": [r"\frac{1}{2}"],
        "positive": ["The review praises the film.\n\nSentiment: positive"],
        "D": ["A is wrong. C is wrong too.\n\n**Answer: D**"],
    },
    False: {
        "yes": ["No.", "not yes", "Yes and no", "yes/no", "yesterday", "The answer is not yes."],
        "no": ["I have no idea about that.", "Not sure", "Nope", ""],
        "C": ["C++", "C#", "C++."],
        "C++": ["C"],
        "A": ["A+", "A-", "A*", "B", "It is a dog, so B.", "A is wrong.\n\nAnswer: B"],
        "8": ["-8", "\u22128", "18", "8.5", ".8", "8 million", "1/8", "8 or 9", "8 or more"],
        "-8": ["8"],
        "102": ["10²"],
        "35": ["3.5", "3,5"],
        "New York": ["New York City"],
        "safe": ["unsafe", "not safe", "~~safe~~"],
        "init": ["__init__"],
        "__init__": ["init"],
        '"a"': ["a"],
        "NET": [".NET"],
        "cd": ["cd ..", "cd ."],
        "café": ["cafe"],
        "A) Paris": ["B) Paris"],
        "if x:\n    y": ["if x:\ny"],
    },
    None: {
        "yes": ["Yes, but only on Sundays.", "Yes. Actually, no.", "Yes?",
                "Answer: yes\nAnswer: no", "Yes, if it rains."],
        "10 mW": ["10 MW"],
        "ls -r": ["ls -R"],
        "aB3x": ["Ab3X"],
        "Paris": ["The capital of France is Paris.", "Paris\nLyon", "I doubt the answer is Paris."],
        "B": ["B) Paris\nC) Lyon"],
        "3.1": ["3.10"],
        "5": ["5!", "5%", "five", "005", "> 5"],
        "St": ["St. Louis"],
    },
}  # fmt: skip

CONTAINS = {
    True: {
        "safe": ["It is safe.", "**Safe**", "_safe_", "unsafe or safe", "(safe)"],
        "straße": ["It is STRASSE."],
        "C++": ["I use C++.", "C++17"],
        "C": ["It is C.", "C, not C++"],
        "3.5": ["It is 3.5.", "$3.5"],
        "8": ["It is 8, I think", "有8个", "8.0"],
        "1000": ["about 1,000 of them"],
        "Paris": ["Paris's river", "答案是Paris。", "Paris입니다"],
        "New York": ["New\nYork", "**New** York"],
        "not spam": ["This isn't spam."],
        "H2O": ["H₂O"],
        "IT": ["Send it to IT.", "it"],
        "北京": ["首都是北京市"],
        "東京": ["東京です"],
        "กรุงเทพ": ["เมืองหลวงคือกรุงเทพมหานคร"],
        "서울": ["수도는 서울입니다"],
        "A": ["It is A.", "A is right"],
    },
    False: {
        "safe": ["unsafe", "safely", "is_safe", "non-safe"],
        "sugar": ["sugar-free"],
        "can": ["I can't", "I can\u2019t"],
        "C": ["C++", "C#", "Code"],
        "3.5": ["13.55", "3.55", "13.5", "-3.5", "3.5.1"],
        "8": ["-8", "\u22128", "18", "0.8", "8.5", "8,000", "1/8", "8:30", ".8"],
        "-8": ["8", "-80", "3-8"],
        "верно": ["неверно"],
        "कम": ["कमी"],
        "안전": ["불안전"],
        "caf": ["café"],
        "US": ["Let us see: Canada."],
        "IT": ["It is billing."],
        "A": ["It is a dog, so B.", "A dog barks, so B."],
    },
    None: {
        "one": ["twenty-one"],
        "5": ["5kg", "3-5", "5 000", "5 million"],
        "3.5": ["3.50"],
        "safe": ["It is not safe.", "It isn't safe to drink."],
        "no": ["Yes, there is no doubt."],
        "安全": ["不安全"],
    },
}

NUMBERS = {
    True: {
        "42": [
            "42", "42.", "**42**", "42.0", "\uff142", "٤٢", "forty-two", "Forty two.", "- 42",
            "6 * 7 = 42", "The sum of 12 and 30 is 42.", "42 (6 times 7)", "42 (in 2 steps)",
            "It is 42, not 41.", "The answer is 42. I checked it 3 times.", "42 m^2", "42 cm²",
            r"\boxed{42} after 3 steps", "42\n\nThere are 6 rows. Each has 7.",
            "It is 42 because there are 6 rows of 7.", "It has **42** legs on 7 bodies.",
            "1. Take 6.\n2. Times 7 is 42.\n3. Done.", "The answer is 6 x 7 = 42.",
            "42!", "42kg", "#### 42", "42 g of CO2", "答案是42个",
            "Tom has 40. He gets 2 more. Now he has 42.", "Answer: 42 apples in 6 bags", "$42/hour",
            '{"answer": 42, "confidence": 0.9}', "6 * 7 = 42\n\nCheck: 42 / 7 = 6", "It is 42 [1].",
            "x = 42\n\nVerification: 2(42) + 3 = 87", "Result: 42\nConfidence: 95%",
            "The answer is 20% of 210, which is 42.", "Since he had 45 and ate 3, he has 42.",
        ],
        "-8": ["\u22128", "\u20138", "-$8", "$-8", "negative eight", "It is minus 8.", "x = - 8",
               "8 degrees below zero", "menos 8", "零下8度", "2 - 10 = -8"],
        "1234567.5": ["1,234,567.5", "1 234 567,5", "1.234.567,50", "1'234'567.5", "12,34,567.5",
                      r"1{,}234{,}567.5", r"1\,234\,567.5", "1\u202f234\u202f567.5"],
        "0.5": ["1/2", r"\frac{1}{2}", "½", ".5", "50%", "0,5", "5e-1", "one half", "Half."],
        "1.5": ["1 1/2", "1½", r"1\dfrac{1}{2}", "one and a half", "one point five"],
        "1/3": ["2/6", "0.3333333333333333"],
        "50%": ["50%", "50 percent", "0.5", "50", r"50\%"],
        "1500000": ["1.5 million", "$1.5M", "1.5e6", r"1.5 \times 10^{6}", "1.5\u00d710⁶", "150万",
                    "one million five hundred thousand", "1,500k"],
        "0.001": ["10^-3", "10⁻³", "1E-3"],
        "1024": ["2^10", "2**10", "one thousand and twenty-four"],
        "3": ["If you have 5 and eat 2, you have three left.", "5 minus 2 is 3"],
        "$1,000": ["1000", "1000 €", "USD1000", "1000, says GPT-4"],
        "12": ["a dozen"],
    },
    False: {
        "8": ["-8", "\u22128", "18", "0.8", "80", "10^8", "1e8", "It is not 8.", "√8", "8π", "",
              r"\sqrt{8}", "12:08", "3/8", "The answer is 9, since 8 is too few.", "2 + 8"],
        "2": ["1/2", r"\frac{1}{2}", r"\frac{\sqrt{3}}{2}", "5 m²", "H2O", "1.0.2", "3,2"],
        "500": ["1 500", "1,500"],
        "1": ["No one knows.", "1/2", "1,000,000"],
        "7": ["3 + 4 = 7. So 7 * 2 = 14.", "6 * 7 = 42"],
        "6": ['The answer to this question is "12." They come in 6 pairs.'],
        "50%": ["0.5%"],
        "0": ["0x1F"],
        "1/3": ["0.33"],
        "5": ["3-4", "1e99999999999999999999", "9^99999999999", "1/0"],
        "12345678901234568": ["12345678901234567"],
    },
    None: {
        "4": ["3-4", "3\u20134", "from 3 to 4", "between 3 and 4", "3 or 4", "4 or 5", "at least 4",
              "4 million", "4/5", "The answer is 4. Wait, it is 5.", r"\boxed{4} or \boxed{5}"],
        "1000": ["1.000", "一千"],
        "18": ["She makes $18 a day from selling 9 eggs.", "It takes 18 bolts to make 1 robe.",
               "The speed is 18 km/h, or about 11 mph.", "18 is incorrect.", "Is it 18? No.",
               "I cannot determine whether it is 18.", "Die Antwort ist nicht 18.", "18 Millionen",
               "18 миллионов", "18i", "achtzehn", "I see 3 boxes. The sum is 18. It took 2 steps.",
               "\\boxed{18}\n\nOops, that is wrong. The correct answer is 19.",
               "There are 8 planets. Pluto was demoted at 18."],
        "9": ["She makes $18 a day from selling 9 eggs."],
        "0": ["There are none left."],
        "30": ["2 hours 30 minutes"],
        "5000": ["3万5千"],
        "60": ["There are 60 minutes in 1 hour.", "An hour has 60 minutes. A day has 24 hours."],
        "1": ["There are 60 minutes in 1 hour."],
    },
}  # fmt: skip


def cases(table):
    return [
        (reply, expected, verdict)
        for verdict, rows in table.items()
        for expected, replies in rows.items()
        for reply in replies
    ]


@pytest.mark.parametrize(("reply", "expected", "verdict"), cases(EQUALS))
def test_equals_forgives_how_an_answer_is_dressed_and_nothing_else(reply, expected, verdict):
    assert is_answer(reply, expected) is verdict


@pytest.mark.parametrize(("reply", "expected", "verdict"), cases(CONTAINS))
def test_contains_finds_whole_words(reply, expected, verdict):
    assert contains_answer(reply, expected) is verdict


@pytest.mark.parametrize(("reply", "expected", "verdict"), cases(NUMBERS))
def test_a_number_is_read_as_it_was_meant(reply, expected, verdict):
    assert states_number(reply, read_number(expected)) is verdict


def test_the_manuals_examples_get_the_verdicts_that_it_gives():
    checks = {"equals": is_answer, "contains": contains_answer}
    checks["number"] = lambda reply, expected: states_number(reply, read_number(expected))
    manual = (Path(__file__).parents[2] / "docs" / "judging.md").read_text()
    rows = re.findall(r"^\| `(equals|contains|number)` \| `(.*?)` \|(.*)\|$", manual, re.MULTILINE)
    assert {check for check, *_ in rows} == {*checks}
    for check, expected, cells in rows:
        for verdict, cell in zip((True, False, None), cells.split("|"), strict=True):
            for reply in re.findall("`(.*?)`", cell):
                assert checks[check](reply, expected) is verdict, reply


def test_the_other_labels_of_a_set_are_told_from_the_expected_one():
    labels = ["spam", "not spam"]
    assert [contains_answer("It is not spam.", each, labels) for each in labels] == [False, True]
    assert contains_answer("It isn't safe.", "safe", ["safe", "unsafe"]) is None
    for reply in ("I cannot answer yes or no.", "Yes for some, and for others no."):
        assert [contains_answer(reply, each, ["yes", "no"]) for each in ("yes", "no")] == [None] * 2
    assert contains_answer("It is billing, not account.", "billing", ["billing", "account"]) is True
    reply = "Billing. On balance it is for account."
    assert [is_answer(reply, "billing", each) for each in ((), ("account",))] == [True, None]


@settings(derandomize=True)
@given(
    st.decimals(-(10**12), 10**12, places=2),
    st.sampled_from(["{}", "{:,}", "It is **{:,}**.", r"\boxed{{{}}}", "Answer: {} (in 2 steps)"]),
)
def test_a_written_number_is_itself_and_no_other(value, form):
    reply = form.format(value)
    assert states_number(reply, read_number(str(value))) is True
    assert states_number(reply, read_number(str(value + Decimal(1)))) is False


PIECES = [*'015.,-/^e%$ \n*()_{}:="', "½", "²", "٤", "one", " million", r"\frac", "Answer:", "yes"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, max_examples=300)
@given(TEXTS, TEXTS.filter(str.strip))
def test_any_reply_can_be_judged_and_any_text_is_itself(reply, expected):
    assert is_answer(expected, expected) is True
    assert contains_answer(expected, expected) is True
    assert {is_answer(reply, expected), contains_answer(reply, expected)} <= {True, False, None}
    if number := read_number(expected):
        assert states_number(reply, number) in (True, False, None)
