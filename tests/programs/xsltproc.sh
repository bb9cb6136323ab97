#!/bin/bash
# soak needs: xsltproc
# Parses a large XML document, then groups and sorts it with keys.
source "$(dirname "$0")/../workload.bash"

seq 50000 | awk '
  BEGIN { print "<items>" }
  { printf "<item id=\"%d\" group=\"g%d\">text %d</item>\n", $1, $1 * 7919 % 1009, $1 }
  END { print "</items>" }' >items.xml
cat >group.xsl <<'XSL'
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:key name="group" match="item" use="@group"/>
  <xsl:template match="/items">
    <groups>
      <xsl:for-each select="item[@id &lt;= 1009]">
        <xsl:sort select="@group"/>
        <group sum="{sum(key('group', @group)/@id)}"><xsl:copy-of select="key('group', @group)"/></group>
      </xsl:for-each>
    </groups>
  </xsl:template>
</xsl:stylesheet>
XSL
$WRAP xsltproc --nonet group.xsl items.xml | sha256sum
