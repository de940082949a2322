#!/bin/bash
touch /logs/verifier/junit.xml
