#!/usr/bin/env -S python3 -B
"""Sums up the raw orders."""

import csv
from pathlib import Path

import post

with (Path(__file__).parent.parent / "raw/orders.csv").open() as file:
    orders = list(csv.DictReader(file))
customers = {order["customer"] for order in orders}
revenue = sum(int(order["amount"]) for order in orders)
post.send("report", {"orders": len(orders), "customers": len(customers), "revenue": revenue})
print(f"summed up {len(orders)} orders")
