"""The bytes of .vdb and .nvdb files. Nothing here touches the device."""
