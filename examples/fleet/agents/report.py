#!/usr/bin/env -S python3 -B
"""Puts each summary into words."""

import post

for summary in post.messages():
    post.send("publish", "{customers} customers placed {orders} orders, worth ${revenue}.".format(**summary))
    print("wrote the report")
