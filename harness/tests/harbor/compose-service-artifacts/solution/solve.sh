#!/bin/bash
echo agent > /shared/word
