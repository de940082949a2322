#!/bin/bash
cp /seed /tmp/copy; pwd > /tmp/folder
