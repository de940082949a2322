# shellcheck shell=sh
# shellcheck disable=SC2154
put /logs/verifier/reward.txt "$reward_text"
put /logs/verifier/reward.json "$reward_json"
chmod 444 /logs/verifier/reward.txt /logs/verifier/reward.json
