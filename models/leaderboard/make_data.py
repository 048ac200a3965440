"""Write a generated league: no club or result in it exists.

python models/leaderboard/make_data.py
"""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

CLUBS = (
    "Alder", "Birch", "Cedar", "Cypress", "Elm", "Fir", "Hawthorn", "Hazel", "Holly", "Juniper", "Larch", "Linden",
    "Maple", "Oak", "Pine", "Rowan", "Spruce", "Willow",
)  # fmt: skip
NEW_CLUB = "Yew"  # has a budget and fixtures, but no result
UNPLAYED_GAME_COUNT = 6


def main() -> None:
    generator, output_directory = np.random.default_rng(0), Path(__file__).parent
    budgets = np.round(np.exp(generator.normal(3, 0.6, len(CLUBS) + 1)), 1)
    skills = 0.4 * np.log(budgets) + generator.normal(0, 0.12, len(budgets))
    home, away = generator.permutation(list(permutations(range(len(CLUBS)), 2))).T
    home, away = np.append(home, [len(CLUBS), 0]), np.append(away, [1, len(CLUBS)])
    names = np.array([*CLUBS, NEW_CLUB])
    games = pd.DataFrame({"home": names[home], "away": names[away]})
    games["home_goals"] = pd.array(generator.poisson(np.exp(0.4 + skills[home] - skills[away])), "Int64")
    games["away_goals"] = pd.array(generator.poisson(np.exp(0.1 + skills[away] - skills[home])), "Int64")
    games.loc[len(games) - UNPLAYED_GAME_COUNT :, ["home_goals", "away_goals"]] = pd.NA
    games.to_csv(output_directory / "generated_games.csv", index=False)
    pd.DataFrame({"club": names, "budget": budgets}).to_csv(output_directory / "generated_clubs.csv", index=False)


if __name__ == "__main__":
    main()
