echo 0 > /logs/verifier/reward.txt
set -ex
[[ $0 = /tests/test.sh && $# = 0 && $PWD = /tmp && ! -t 0 && -z $(cat) ]]
[[ $(id -un) = daemon && $FOR_TESTS = yes && -z $FOR_SOLUTION && -z $DEBIAN_FRONTEND ]]
[[ $(cat /tmp/seen) = "/solution/solve.sh /tmp nobody yes noninteractive" && -e /solution/solve.sh ]]
echo 1 > /logs/verifier/reward.txt
