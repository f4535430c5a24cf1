<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="demo/no" tests="1" failures="0" errors="1">
    <testcase name="demo/no" status="run" duration="0" time="0"><error message="exited with error code 3"></error></testcase>
      <system-out>
Generated test.log (if the file is not UTF-8, then this may be unreadable):
<![CDATA[exec ${PAGER:-/usr/bin/less} "$0" || exit 1
Executing tests from //demo:no
-----------------------------------------------------------------------------
boom]]>
      </system-out>
    </testsuite>
</testsuites>
