#!/bin/bash
echo ok >/tmp/out
