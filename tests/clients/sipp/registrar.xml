<?xml version="1.0"?>
<!-- A PBX that takes a registration and then its withdrawal, each only with the password. -->
<scenario name="registrar">
  <label id="again"/>
  <recv request="REGISTER"/>
  <send>
    <![CDATA[
      SIP/2.0 401 Unauthorized
      [last_Via:]
      [last_From:]
      [last_To:];tag=1
      [last_Call-ID:]
      [last_CSeq:]
      WWW-Authenticate: Digest realm="pbx", nonce="0123456789abcdef", algorithm=MD5
      Content-Length: 0
    ]]>
  </send>
  <recv request="REGISTER">
    <action>
      <verifyauth assign_to="proved" username="desk" password="secret"/>
      <ereg regexp="^ *0 *$" search_in="hdr" header="Expires:" assign_to="leaves"/>
    </action>
  </recv>
  <nop test="proved" next="admit"/>
  <nop>
    <action><error message="the password is wrong"/></action>
  </nop>
  <label id="admit"/>
  <send>
    <![CDATA[
      SIP/2.0 200 OK
      [last_Via:]
      [last_From:]
      [last_To:];tag=1
      [last_Call-ID:]
      [last_CSeq:]
      [last_Contact:]
      [last_Expires:]
      Content-Length: 0
    ]]>
  </send>
  <nop test="leaves" next="done"/>
  <nop next="again"/>
  <label id="done"/>
</scenario>
