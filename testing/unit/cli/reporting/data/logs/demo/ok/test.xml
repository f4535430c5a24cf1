<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="demo/ok" tests="1" failures="0" errors="0">
    <testcase name="demo/ok" status="run" duration="0" time="0"></testcase>
      <system-out>
Generated test.log (if the file is not UTF-8, then this may be unreadable):
<![CDATA[exec ${PAGER:-/usr/bin/less} "$0" || exit 1
Executing tests from //demo:ok
-----------------------------------------------------------------------------]]>
      </system-out>
    </testsuite>
</testsuites>
