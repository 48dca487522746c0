#!/usr/bin/env -S python3 -B
"""Posts each report to the site."""

import os
import urllib.request

import post

for report in post.messages():
    urllib.request.urlopen(os.environ["SITE"], report.encode()).close()
    print(f"published: {report}")
