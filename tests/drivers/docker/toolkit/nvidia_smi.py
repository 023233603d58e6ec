#!/usr/bin/python3
import json
import os

with open("/usr/share/stand-in-cards.json") as file:
    cards = [card for card in json.load(file) if os.path.exists(f"/dev/nvidia{card['minor']}")]
print('<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">')
print("<nvidia_smi_log><driver_version>550.54.14</driver_version>")
for card in cards:
    print(
        "<gpu><product_name>{model}</product_name><uuid>{uuid}</uuid>"
        "<minor_number>{minor}</minor_number>"
        "<fb_memory_usage><total>{memory} MiB</total><used>{used} MiB</used></fb_memory_usage>"
        "<utilization><gpu_util>{utilization}</gpu_util></utilization></gpu>".format(**card)
    )
print("</nvidia_smi_log>")
