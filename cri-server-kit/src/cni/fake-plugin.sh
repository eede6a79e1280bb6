#!/bin/sh
# A CNI plugin for tests. It records each call beside the link that it was started through,
# waits while NAME.VERB.hold exists, and fails with the content of NAME.VERB.fail.
call=$0.$CNI_COMMAND
cat >"$call.in"
echo "$CNI_CONTAINERID|$CNI_NETNS|$CNI_IFNAME|$CNI_ARGS" >"$call.env"
echo "${call##*/}" >>"${0%/*}/calls"
while [ -e "$call.hold" ]; do sleep 0.01; done
if [ -e "$call.fail" ]; then
    cat "$call.fail"
    exit 1
fi
if [ "$CNI_COMMAND" = ADD ]; then
    echo "{\"by\": \"${0##*/}\", \"ips\": [{\"address\": \"10.0.0.7/24\"}]}"
fi
