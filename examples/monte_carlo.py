"""Price options by simulating paths of their stock. One kernel serves every kind of payoff."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw


class Market(NamedTuple):
    spot: float = 100.0
    rate: float = 0.03
    volatility: float = 0.25
    years: float = 1.0


STRIKE = 105.0
BARRIER = 85.0


def european(last, mean, lowest):
    return np.maximum(last - STRIKE, 0)


def asian(last, mean, lowest):
    return np.maximum(mean - STRIKE, 0)


def knock_out(last, mean, lowest):
    return european(last, mean, lowest) * (lowest > BARRIER)


@lw.kernel
def simulate(market, payoff, steps, seed, values, squares):
    path = lw.index()
    dt = market.years / steps
    drift = (market.rate - market.volatility**2 / 2) * dt
    spread = market.volatility * math.sqrt(dt)

    price = lowest = np.float32(market.spot)
    total = 0.0
    for step in range(steps):
        price *= math.exp(drift + spread * lw.random.normal(seed, (path, step)))
        lowest = min(lowest, price)
        total += price
    value = payoff(price, total / steps, lowest) * math.exp(-market.rate * market.years)
    values[path], squares[path] = value, value * value


def estimate(
    market: Market, payoff: Callable[..., Any], paths: int, steps: int
) -> tuple[float, float]:
    """The price and its standard error."""
    values, squares = lw.empty(paths, np.float32), lw.empty(paths, np.float32)
    simulate.over(paths)(market, payoff, steps, 2024, values, squares)
    mean, mean_square = lw.sum(values).item() / paths, lw.sum(squares).item() / paths
    return mean, math.sqrt((mean_square - mean**2) / paths)


def estimate_numpy(
    market: Market, payoff: Callable[..., Any], paths: int, steps: int
) -> tuple[float, float]:
    dt = market.years / steps
    drift = (market.rate - market.volatility**2 / 2) * dt
    moves = np.random.default_rng(0).normal(drift, market.volatility * dt**0.5, (steps, paths))
    prices = market.spot * np.exp(moves.cumsum(axis=0))
    values = payoff(prices[-1], prices.mean(axis=0), prices.min(axis=0))
    values *= math.exp(-market.rate * market.years)
    return values.mean(), values.std() / math.sqrt(paths)


def black_scholes(market: Market) -> float:
    """The European option's exact price."""
    spread = market.volatility * math.sqrt(market.years)
    d = (math.log(market.spot / STRIKE) + market.rate * market.years) / spread + spread / 2
    discounted = STRIKE * math.exp(-market.rate * market.years)
    return market.spot * NormalDist().cdf(d) - discounted * NormalDist().cdf(d - spread)


def main(paths: int = 1_000_000, steps: int = 52) -> None:
    market = Market()
    print(f"{paths} paths of {steps} steps on {lw.device().name}")
    for payoff in (european, asian, knock_out):
        price, error = estimate(market, payoff, paths, steps)
        print(f"{payoff.__name__:<10} {price:7.3f} +- {error:.3f}")

        expected, its_error = estimate_numpy(market, payoff, min(paths, 200_000), steps)
        assert abs(price - expected) < 4 * math.hypot(error, its_error), f"NumPy has {expected}"
        if payoff is european:
            assert abs(price - black_scholes(market)) < 4 * error


if __name__ == "__main__":
    main()
