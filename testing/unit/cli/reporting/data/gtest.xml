<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="8" failures="1" disabled="1" errors="0" time="0." timestamp="2027-01-02T12:31:02.000" name="AllTests">
  <testsuite name="Math" tests="4" failures="1" disabled="1" skipped="1" errors="0" time="0." timestamp="2027-01-02T12:31:02.000">
    <testcase name="Adds" file="math_test.cc" line="2" status="run" result="completed" time="0." timestamp="2027-01-02T12:31:02.000" classname="Math" />
    <testcase name="Fails" file="math_test.cc" line="3" status="run" result="completed" time="0." timestamp="2027-01-02T12:31:02.000" classname="Math">
      <failure message="math_test.cc:3&#x0A;Expected equality of these values:&#x0A;  1&#x0A;  2&#x0A;" type=""><![CDATA[math_test.cc:3
Expected equality of these values:
  1
  2
]]></failure>
      <failure message="math_test.cc:3&#x0A;Value of: false&#x0A;  Actual: false&#x0A;Expected: true&#x0A;" type=""><![CDATA[math_test.cc:3
Value of: false
  Actual: false
Expected: true
]]></failure>
    </testcase>
    <testcase name="Skips" file="math_test.cc" line="4" status="run" result="skipped" time="0." timestamp="2027-01-02T12:31:02.000" classname="Math">
      <skipped message="math_test.cc:4&#x0A;requires magma&#x0A;"><![CDATA[math_test.cc:4
requires magma
]]></skipped>
    </testcase>
    <testcase name="DISABLED_Off" file="math_test.cc" line="5" status="notrun" result="suppressed" time="0." timestamp="1970-01-01T00:00:00.000" classname="Math" />
  </testsuite>
  <testsuite name="Typed/0" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0." timestamp="2027-01-02T12:31:02.000">
    <testcase name="Copies" type_param="float" file="math_test.cc" line="12" status="run" result="completed" time="0." timestamp="2027-01-02T12:31:02.000" classname="Typed/0" />
  </testsuite>
  <testsuite name="Typed/1" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0." timestamp="2027-01-02T12:31:02.000">
    <testcase name="Copies" type_param="int" file="math_test.cc" line="12" status="run" result="completed" time="0." timestamp="2027-01-02T12:31:02.000" classname="Typed/1" />
  </testsuite>
  <testsuite name="Small/Sized" tests="2" failures="0" disabled="0" skipped="1" errors="0" time="0." timestamp="2027-01-02T12:31:02.000">
    <testcase name="Fills/0" value_param="1" file="math_test.cc" line="7" status="run" result="completed" time="0." timestamp="2027-01-02T12:31:02.000" classname="Small/Sized" />
    <testcase name="Fills/1" value_param="2" file="math_test.cc" line="7" status="run" result="skipped" time="0." timestamp="2027-01-02T12:31:02.000" classname="Small/Sized">
      <skipped message="math_test.cc:7&#x0A;&#x0A;"><![CDATA[math_test.cc:7

]]></skipped>
    </testcase>
  </testsuite>
</testsuites>
