<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="demo/slow" tests="1" failures="0" errors="1">
    <testcase name="demo/slow" status="run" duration="1" time="1"><error message="exited with error code 142"></error></testcase>
      <system-out>
Generated test.log (if the file is not UTF-8, then this may be unreadable):
<![CDATA[exec ${PAGER:-/usr/bin/less} "$0" || exit 1
Executing tests from //demo:slow
-----------------------------------------------------------------------------
-- Test timed out at 2027-01-02 12:31:28 UTC --]]>
      </system-out>
    </testsuite>
</testsuites>
