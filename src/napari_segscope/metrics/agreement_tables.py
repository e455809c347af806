"""The wording and the layout of tables of agreement."""

import pandas as pd

SCORE_TITLES = {
    "fleiss_kappa": "Fleiss's kappa",
    "dice": "Dice",
    "object_f1": "Object F1",
    "foreground_dice": "Foreground Dice",
    "rand_index": "Rand index",
    "variation_of_information": "VoI",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "icc_2_1": "ICC(2,1)",
    "bias": "Bias",
    "lower_limit": "Lower limit",
    "upper_limit": "Upper limit",
}


def titled(table: pd.DataFrame, column: str = "metric") -> pd.DataFrame:
    """Return the table with the names of its scores in words."""
    return table.assign(**{column: table[column].map(SCORE_TITLES)})


def without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows of a single class, which only repeat the rows for all classes together."""
    if table["label"].nunique() > 1:
        return table
    overall = table[table["label"].isna()].reset_index(drop=True)
    return overall.drop(columns=["label", "name"], errors="ignore")
