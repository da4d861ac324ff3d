"""Prompts with one fact planted among distractors."""

import random
from typing import NamedTuple

_NAMES = ["Mara", "Tobias", "Ines", "Kofi", "Lena", "Arjun", "Sofia", "Emil", "Noor", "Hugo"]
_FACTS = [
    ("{} lives in {}.", "Where does {} live?", ["Lisbon", "Oslo", "Nairobi", "Quebec", "Perth"]),
    ("{}'s door code is {}.", "What is {}'s door code?", ["4821", "9035", "7716", "2958"]),
    ("{} has a cat called {}.", "What is {}'s cat called?", ["Pepper", "Biscuit", "Ziggy"]),
    ("{} works as a {}.", "What does {} work as?", ["plumber", "dentist", "pilot", "baker"]),
    ("{}'s car is {}.", "What colour is {}'s car?", ["purple", "orange", "silver", "yellow"]),
]
DISTRACTORS = [
    "The harbour was dredged in the spring.",
    "Dr. Olsen keeps bees on the roof.",
    "The last ferry leaves at 9 p.m. on weekdays.",
    "Most of the shops close for lunch.",
    "A storm took the old pier in 1987.",
    "The library has a new reading room.",
    "Tickets cost $3.50 at the gate.",
    "The choir meets in the school hall.",
    "Nobody swims there before June.",
    "The market moved to the square last year.",
]


class Planted(NamedTuple):
    prompt: str
    fact: str
    answer: str


def planted(seed, distractors=5):
    dice = random.Random(seed)
    fact, question, answers = dice.choice(_FACTS)
    name, answer = dice.choice(_NAMES), dice.choice(answers)
    sentences = dice.sample(DISTRACTORS * (1 + distractors // len(DISTRACTORS)), distractors)
    sentences.insert(dice.randint(0, distractors), fact := fact.format(name, answer))
    return Planted(f"{' '.join(sentences)}\n\n{question.format(name)}", fact, answer)
