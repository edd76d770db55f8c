"""The best one-to-one match between two lists."""

import math


def best_match(gain):
    """Pairs (row, column) with the greatest total `gain[row][column]`.

    Taking the best pair first can miss the best total, so this is the Hungarian method
    (Kuhn, 1955): rows join one at a time, each along the cheapest path to a free column.
    """
    if not gain or not gain[0]:
        return []
    if len(gain) > len(gain[0]):
        return [(row, column) for column, row in best_match(list(zip(*gain, strict=True)))]
    columns = range(len(gain[0]))
    row_price, column_price = [0.0] * len(gain), [0.0] * len(columns)
    owner = {}
    for new_row in range(len(gain)):
        slack = dict.fromkeys(columns, math.inf)
        came_from, reached = {}, []
        row, column = new_row, None
        while row is not None:
            for other in slack:
                cost = -gain[row][other] - row_price[row] - column_price[other]
                if cost < slack[other]:
                    slack[other], came_from[other] = cost, column
            column = min(slack, key=slack.get)
            step = slack.pop(column)
            row_price[new_row] += step
            for other in reached:
                row_price[owner[other]] += step
                column_price[other] -= step
            slack = {other: cost - step for other, cost in slack.items()}
            reached.append(column)
            row = owner.get(column)
        while column is not None:
            owner[column] = owner.get(came_from[column], new_row)
            column = came_from[column]
    return [(row, column) for column, row in owner.items()]
